package share

// room counts one kind of record, so that no host can crowd out the others'.
type room struct {
	free   int
	byHost map[string]int
}

func newRoom(size int) room { return room{size, map[string]int{}} }

// admits lets a host take three quarters of what the others have left.
func (r *room) admits(host string) bool { return r.byHost[host] < 3*r.free }

func (r *room) add(host string, n int) {
	r.free -= n
	if r.byHost[host] += n; r.byHost[host] == 0 {
		delete(r.byHost, host)
	}
}
