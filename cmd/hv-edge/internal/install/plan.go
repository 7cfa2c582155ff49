package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
)

type action func(context.Context) error

// step is one change to the host. Any of its parts may be absent.
type step struct {
	what string
	do   action
	// undo must also cope with a do that failed halfway.
	undo action
	// finish runs once every step has succeeded.
	finish func()
}

// Plan is a list of changes, none of them made yet.
type Plan struct {
	// Notes say what is left alone, and why.
	Notes []string

	target Target
	steps  []step
}

func (p *Plan) add(s step) { p.steps = append(p.steps, s) }

func (p *Plan) notef(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// Steps describes the changes, in order.
func (p *Plan) Steps() (list []string) {
	for _, s := range p.steps {
		if s.what != "" {
			list = append(list, s.what)
		}
	}
	return list
}

// Apply makes the changes, announcing each. If one fails, or ctx ends, it undoes all that can be undone.
func (p *Plan) Apply(ctx context.Context, announce func(what string)) error {
	for i, s := range p.steps {
		if s.do == nil {
			continue
		}
		if s.what != "" {
			announce(s.what)
		}
		if err := errors.Join(s.do(ctx), ctx.Err()); err != nil {
			return errors.Join(err, undo(context.WithoutCancel(ctx), p.steps[:i+1], announce))
		}
	}
	for _, s := range p.steps {
		if s.finish != nil {
			s.finish()
		}
	}
	return nil
}

var errUndone = errors.New("everything was rolled back")

func undo(ctx context.Context, done []step, announce func(string)) (err error) {
	done = slices.DeleteFunc(slices.Clone(done), func(s step) bool { return s.undo == nil })
	if len(done) == 0 {
		return nil
	}
	announce("Roll back")
	for _, s := range slices.Backward(done) {
		err = errors.Join(err, s.undo(ctx))
	}
	if err != nil {
		return fmt.Errorf("the rollback failed too: %w", err)
	}
	return errUndone
}

// change adds a step that writes or removes path. Until the plan ends, the old file
// is kept under a second name, so that putting it back needs no room on the disk.
func (p *Plan) change(what, path string, do func() error) {
	t, backup := p.target, path+".previous"
	existed, backedUp := t.Has(path), false
	finish := func() { _ = t.remove(backup) } // A leftover is harmless, and the next change replaces it.
	p.add(step{
		what: what,
		do: func(context.Context) error {
			if existed {
				if err := errors.Join(t.remove(backup), os.Link(t.Path(path), t.Path(backup))); err != nil {
					return err
				}
				backedUp = true
			}
			return do()
		},
		undo: func(context.Context) error {
			switch {
			case backedUp:
				// Renaming does nothing if both names are still one file.
				if err := os.Rename(t.Path(backup), t.Path(path)); err != nil {
					return err
				}
				finish()
			case !existed && t.Has(path):
				return t.remove(path)
			}
			return nil
		},
		finish: finish,
	})
}
