package ipc

import (
	"context"
	"errors"
)

// None is an empty message or answer.
type None struct{}

// Notice names a message that has no answer.
type Notice[In any] string

// Send never waits. A notice is lost if the other end has gone, or has long stopped reading.
func (n Notice[In]) Send(l *Link, in In) {
	if p, err := pack(packet{kind: notice, method: string(n)}, &in); err == nil {
		_ = l.send(p, func() {})
	}
}

// Handle has the notices received one by one, in order. Nothing else is read meanwhile.
func (n Notice[In]) Handle(l *Link, receive func(In)) {
	l.handlers[string(n)] = func(p packet) error {
		in, err := unpack[In](p)
		if err == nil {
			receive(in)
		}
		return err
	}
}

// Method names a call, and gives the types of its message and its answer.
type Method[In, Out any] string

// Call waits for the answer. Of an error, only the text crosses.
func (m Method[In, Out]) Call(ctx context.Context, l *Link, in In) (out Out, err error) {
	answered := make(chan packet, 1)
	l.mu.Lock()
	l.number++
	p := packet{kind: call, method: string(m), number: l.number}
	l.waiting[p.number] = answered
	l.mu.Unlock()
	if p, err = pack(p, &in); err == nil {
		err = l.send(p, func() {})
	}
	var answer packet
	if err == nil {
		select {
		case answer = <-answered:
		case <-l.done:
			err = ErrClosed
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if err != nil {
		l.mu.Lock()
		delete(l.waiting, p.number)
		l.mu.Unlock()
		if len(answered) == 0 {
			return out, err
		}
		answer = <-answered
	}
	if answer.kind == failure {
		answer.fds.Close()
		return out, errors.New(string(answer.body[:min(len(answer.body), inlineBytes)]))
	}
	return unpack[Out](answer)
}

// Handle has each call answered on a goroutine of its own. Calls beyond the link's limit fail.
func (m Method[In, Out]) Handle(l *Link, answer func(In) (Out, error)) {
	l.handlers[string(m)] = func(p packet) error {
		select {
		case l.answering <- struct{}{}:
		default:
			p.fds.Close()
			l.refuse(p, "too many calls at once")
			return nil
		}
		in, err := unpack[In](p)
		if err != nil {
			<-l.answering
			return err
		}
		go func() {
			defer func() { <-l.answering }()
			out, err := answer(in)
			result, packErr := pack(packet{}, &out)
			l.answer(p, result, errors.Join(err, packErr))
		}()
		return nil
	}
}
