package tcp

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"

	"quipu/core/env"
)

func TestBytesAndSectionsArriveInTheOrderWritten(t *testing.T) {
	content := noise(2 << 20)
	sizes := []int{0, 1, 100, 100, 100, copyBelow - 1, copyBelow, directBytes + 1, 1 << 20}
	for _, system := range []bool{true, false} {
		t.Run(fmt.Sprint("sendfile=", system), func(t *testing.T) {
			r := newRig(t, nil)
			section := r.sections(content, system)
			client, e := r.connect(env.ClientPort)
			got := make(chan []byte, 1)
			go func() { all, _ := io.ReadAll(client); got <- all }()

			random := rand.New(rand.NewPCG(1, 2))
			var want []byte
			for range 60 {
				r.Post(func() {
					for range 1 + random.IntN(3) {
						position, size := random.IntN(1<<20), sizes[random.IntN(len(sizes))]
						if want = append(want, content[position:][:size]...); random.IntN(2) == 0 {
							e.Write(content[position:][:size])
						} else {
							e.WriteSection(section(position, size))
						}
					}
				})
			}
			r.await("all to be sent", func() bool { return e.Conn.(*conn).out.weight.Load() == 0 })
			r.Post(e.Close)
			if all := next(r, got); !bytes.Equal(all, want) {
				t.Errorf("the client got %d bytes that differ from the %d written", len(all), len(want))
			}
		})
	}
}

func TestCloseSendsWhatWasWrittenAndSilencesTheReceiver(t *testing.T) {
	r := newRig(t, nil)
	content := noise(copyBelow)
	section := r.sections(content, true)
	for _, size := range []int{10, copyBelow} {
		client, e := r.connect(env.ClientPort)
		r.Post(func() {
			e.WriteSection(section(0, size))
			e.Close()
			e.Write([]byte("too late"))
			e.WriteSection(section(0, size))
		})
		r.expectAll(client, content[:size])
		r.await("the reader to end", func() bool { return r.connectionCount() == 0 })
		if len(e.closed) > 0 {
			t.Error("the receiver heard of its own Close")
		}
	}
}

// congest writes until the connection says stop, and gives all that it wrote.
func congest(r *rig, e *end, chunk []byte) (written []byte) {
	for congested := false; !congested; written = append(written, chunk...) {
		r.Post(func() { e.Write(chunk) })
		r.Post(func() { congested = e.Congested() })
	}
	return written
}

func TestASlowReaderCongestsItsConnectionUntilItCatchesUp(t *testing.T) {
	r := newRig(t, nil)
	client, e := r.connect(env.ClientPort)
	want := congest(r, e, noise(50_001))
	got := make([]byte, len(want))
	_, err := io.ReadFull(client, got)
	if r.must(err); !bytes.Equal(got, want) {
		t.Error("bytes were changed on their way")
	}
	next(r, e.drained)
	r.Post(func() {
		if e.Congested() {
			t.Error("still congested after Drained")
		}
	})
}

func TestAClientThatNeverReadsDoesNotKeepAFileOpen(t *testing.T) {
	r := newRig(t, nil)
	section := r.sections(noise(1<<20), true) // which checks that all are released
	_, closing := r.connect(env.ClientPort)
	leaver, left := r.connect(env.ClientPort)
	r.Post(func() {
		for range 100 {
			closing.WriteSection(section(0, 1<<20))
			left.WriteSection(section(0, 1<<20))
		}
		closing.Close()
	})
	r.must(leaver.Close())
	r.expectClosed(left, env.Reset)
}

func TestASectionThatWasCutShortEndsTheConnection(t *testing.T) {
	r := newRig(t, nil)
	content := noise(100)
	section := r.sections(content, true)
	client, e := r.connect(env.ClientPort)
	r.Post(func() {
		e.WriteSection(section(0, 200))
		e.Write([]byte("must not stand in for the missing bytes"))
	})
	r.expectClosed(e, env.Reset)
	r.expectAll(client, content)
}

func TestADialedConnectionCanBeWrittenToAtOnce(t *testing.T) {
	r := newRig(t, nil)
	dialer, frame := newEnd(), makeFrame(plainKind, 100)
	r.Post(func() {
		dialer.Conn = r.Dial(r.address(env.PeerPort), testProtocol{}, dialer)
		dialer.Write(frame)
	})
	answerer := next(r, r.accepted)
	r.receive(answerer, frame).Release()
	if got, want := answerer.LocalAddress(), dialer.RemoteAddress(); got != want {
		t.Errorf("reached at %s, but dialed %s", got, want)
	}
	r.Post(func() { answerer.Write(frame); answerer.Close() })
	r.receive(dialer, frame).Release()
	r.expectClosed(dialer, env.Reset)
}

func TestOnlyAClosedPortCountsAsRefused(t *testing.T) {
	r := newRig(t, nil)
	section := r.sections(noise(copyBelow), true)
	gone := listen(t)
	r.must(gone.Close())
	for address, want := range map[string]env.Cause{gone.Addr().String(): env.Refused, "no port": env.TimedOut} {
		e := newEnd()
		r.Post(func() {
			e.Conn = r.Dial(address, testProtocol{}, e)
			e.WriteSection(section(0, copyBelow))
		})
		r.expectClosed(e, want)
	}
	for _, err := range []error{os.ErrDeadlineExceeded, syscall.EHOSTUNREACH, syscall.EMFILE, &net.DNSError{IsNotFound: true}} {
		if got := dialCause(&net.OpError{Op: "dial", Err: err}); got != env.TimedOut {
			t.Errorf("%v counts as %v", err, got)
		}
	}
}

type echo struct {
	end
	reply []byte
}

func (e *echo) Received(f env.Frame) {
	f.Release()
	e.Write(e.reply)
}

func TestASmallRequestAndItsReplyAllocateNextToNothing(t *testing.T) {
	r := newRig(t, nil)
	client, e := r.connect(env.ClientPort)
	frame := makeFrame(plainKind, 200)
	r.Post(func() { e.Conn.(*conn).receiver = &echo{*e, frame} })
	reply := make([]byte, len(frame))
	allocations := testing.AllocsPerRun(500, func() {
		_, _ = client.Write(frame)
		_, _ = io.ReadFull(client, reply)
	})
	// One is the test's Decode; under the race detector, pools drop things on purpose.
	if allocations > 3 || !bytes.Equal(reply, frame) {
		t.Errorf("%v allocations for each request, and the reply %x", allocations, reply)
	}
}
