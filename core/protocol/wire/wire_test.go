package wire_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/protocol/wire"
	"quipu/sim/world"
)

// fixture is a server whose handlers take a second, and note what they do.
type fixture struct {
	world   *world.World
	machine *world.Machine
	events  []string
}

func serve(t *testing.T) *fixture {
	f := &fixture{world: world.New(1)}
	t.Cleanup(f.world.Close)
	f.machine = f.world.AddMachine("broker")
	e := f.machine.Boot()
	slow := func(call *wire.Call, name string, d time.Duration, response kmsg.Response) {
		f.events = append(f.events, "start "+name)
		call.OnAbandon(func() { f.events = append(f.events, "abandon "+name) })
		e.Clock.After(d, func() {
			f.events = append(f.events, "end "+name)
			call.Reply(response)
		})
	}
	f.machine.Do(func() {
		wire.Listen(e, wire.Identity{}, []wire.Listener{{Listener: &settings.Listener{}}}, nil, []wire.API{
			wire.Serve(3, 9, 100, func(call *wire.Call, request *kmsg.ProduceRequest) {
				slow(call, fmt.Sprint("produce ", request.TimeoutMillis), time.Duration(request.TimeoutMillis)*time.Second, request.ResponseKind())
				call.LetNextStart()
			}).Pipelined(),
			wire.Serve(0, 12, 100, func(call *wire.Call, request *kmsg.MetadataRequest) {
				slow(call, "metadata", time.Second, request.ResponseKind())
			}),
		})
	})
	return f
}

// talk sends the requests at once, and lets the client go on with the connection.
func (f *fixture) talk(t *testing.T, then func(*world.Task, *world.Conn), requests ...kmsg.Request) {
	f.world.Go("client", func(task *world.Task) {
		conn, err := task.Dial(f.machine.Address(env.ClientPort))
		if err != nil {
			t.Error(err)
			return
		}
		for i, request := range requests {
			conn.Write(new(kmsg.RequestFormatter).AppendRequest(nil, request, int32(i)))
		}
		then(task, conn)
	})
	f.world.RunFor(time.Minute)
	if held := f.machine.UnreleasedFrames(); held != 0 {
		t.Errorf("%d frames were never released", held)
	}
}

func produce(seconds int32) kmsg.Request {
	return &kmsg.ProduceRequest{Version: 9, TimeoutMillis: seconds}
}

func TestProducesOverlapButNothingElseDoesAndRepliesKeepTheirOrder(t *testing.T) {
	f := serve(t)
	var order []uint32
	f.talk(t, func(_ *world.Task, conn *world.Conn) {
		for frame, err := conn.Read(10 * time.Second); err == nil; frame, err = conn.Read(10 * time.Second) {
			order = append(order, binary.BigEndian.Uint32(frame))
		}
	}, produce(3), produce(2), &kmsg.MetadataRequest{}, produce(1))
	want := []string{
		"start produce 3", "start produce 2", "end produce 2", "end produce 3",
		"start metadata", "end metadata", "start produce 1", "end produce 1",
	}
	if diff := cmp.Diff(want, f.events) + cmp.Diff([]uint32{0, 1, 2, 3}, order); diff != "" {
		t.Error(diff)
	}
}

func TestRequestsSentBeforeTheClientClosesStillRun(t *testing.T) {
	f := serve(t)
	f.talk(t, func(task *world.Task, conn *world.Conn) {
		task.Sleep(500 * time.Millisecond)
		conn.Close()
	}, &kmsg.MetadataRequest{}, produce(1))
	if diff := cmp.Diff([]string{"start metadata", "abandon metadata", "end metadata", "start produce 1", "end produce 1"}, f.events); diff != "" {
		t.Error(diff)
	}
}

func TestWhatIsNotInTheTableClosesTheConnection(t *testing.T) {
	for name, request := range map[string]kmsg.Request{
		"an unknown API": &kmsg.FetchRequest{Version: 4},
		"an old version": &kmsg.ProduceRequest{Version: 2},
		"a new version":  &kmsg.ProduceRequest{Version: 10},
		"too many bytes": &kmsg.ProduceRequest{Version: 9, Topics: make([]kmsg.ProduceRequestTopic, 100)},
	} {
		t.Run(name, func(t *testing.T) {
			f := serve(t)
			var err error
			f.talk(t, func(_ *world.Task, conn *world.Conn) { _, err = conn.Read(10 * time.Second) }, request)
			if !errors.Is(err, world.ErrReset) || len(f.events) > 0 {
				t.Errorf("the client got %v, and the handlers did %q", err, f.events)
			}
		})
	}
}
