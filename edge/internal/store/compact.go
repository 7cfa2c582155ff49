package store

// Compact writes the file anew. Until then, it keeps the bytes of removed records in its free pages.
func (s *Store) Compact() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.keep(); err != nil {
		return err
	}
	all := &reading{rows: map[string][]row{}}
	if err := s.file.View(all.readAll); err != nil {
		return err
	}
	return s.replace("", all.copyTo)
}
