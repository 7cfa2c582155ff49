package logs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/edge/internal/detect"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
)

const scanTimeout = 30 * time.Second

// scanRequest has its lines in a sealed file, since JSON would cost more than reading them.
type scanRequest struct {
	ipc.Attached
	Service string
	// Spec is nil if it is the one that the service last sent.
	Spec    *detect.Spec
	Journal bool
}

var (
	scan = ipc.Method[scanRequest, detect.Result]("scan")
	// The shortest line that says anything is an address, so these allow for a chunk of such lines.
	parserLimits = ipc.Limits{Bytes: 64 * ChunkBytes, Values: 4 * ChunkBytes, Calls: 2}
)

// Serve is the parser's side of the link. It returns once the other side has gone.
func Serve(fd int) error {
	link, err := ipc.New(fd, parserLimits)
	if err != nil {
		return err
	}
	defer link.Close()
	var detectors sync.Map
	scan.Handle(link, func(r scanRequest) (detect.Result, error) {
		defer r.FDs.Close()
		if r.Spec != nil {
			made, err := detect.New(*r.Spec)
			if err != nil {
				return detect.Result{}, err
			}
			detectors.Store(r.Service, made)
		}
		lines, err := r.FDs.Read(0, ChunkBytes)
		d, ok := detectors.Load(r.Service)
		if err != nil || !ok {
			return detect.Result{}, cmp.Or(err, errors.New("an unknown service"))
		}
		return d.(*detect.Detector).Scan(time.Now(), string(lines), r.Journal), nil
	})
	if err := link.Run(); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// Parser has lines read by another process, which it starts when needed. It is safe for concurrent use.
type Parser struct {
	// Command calls [Serve] on its standard input. Without one, lines are read in this process.
	Command []string

	mu   sync.Mutex
	link *ipc.Link
	stop func()
	// sent has each service's Spec as the process knows it.
	sent map[string]*detect.Spec
	// said is complete once stop has returned.
	said lastWords
}

// Scan tries twice, so that a parser that was killed costs no line. A Spec must not change once it has been passed.
func (p *Parser) Scan(spec *detect.Spec, lines []byte, journal bool) (result detect.Result, err error) {
	request := scanRequest{Service: spec.Service, Journal: journal}
	if request.FDs, err = ipc.Seal(lines); err != nil {
		return result, err
	}
	defer request.FDs.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), scanTimeout)
	defer cancel()
	for range 2 {
		if p.link == nil {
			if err = p.start(); err != nil {
				break
			}
		}
		if p.sent[spec.Service] != spec {
			request.Spec, p.sent[spec.Service] = spec, spec
		}
		if result, err = scan.Call(ctx, p.link, request); err == nil {
			return result, nil
		}
		p.close()
	}
	return detect.Result{}, fmt.Errorf("the process that reads the lines has failed: %w; its last words: %q", err, []byte(p.said))
}

func (p *Parser) start() error {
	ends, err := ipc.Pair(unix.SOCK_SEQPACKET)
	if err != nil {
		return err
	}
	link, err := ipc.New(ends[0], parserLimits)
	if err != nil {
		ends[1:].Close()
		return err
	}
	p.link, p.stop, p.sent = link, func() {}, map[string]*detect.Spec{}
	go func() { _ = link.Run() }() // A call that is waiting fails with it.
	if p.Command == nil {
		go func() { _ = Serve(ends[1]) }() // So does this.
		return nil
	}
	input := os.NewFile(uintptr(ends[1]), "link")
	defer input.Close()
	// It gets its own group, so that Ctrl-C reaches it only through us.
	command := &exec.Cmd{Path: p.Command[0], Args: append([]string{os.Args[0]}, p.Command[1:]...), Stdin: input}
	// With our own stderr, it could write to our log, or shut it.
	command.Stderr, p.said = &p.said, nil
	command.SysProcAttr = &unix.SysProcAttr{Setpgid: true}
	if err := command.Start(); err != nil {
		p.close()
		return err
	}
	p.stop = func() { _, _ = command.Process.Kill(), command.Wait() } // It holds nothing.
	return nil
}

// Close ends the process.
func (p *Parser) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.close()
}

func (p *Parser) close() {
	if p.link != nil {
		p.link.Close()
		p.stop()
		p.link = nil
	}
}
