package tcp

import (
	"bytes"
	"crypto/tls"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"quipu/core/env"
	"quipu/net/keys"
)

func sharing(t *testing.T, secret string) *tls.Config {
	path := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(path, []byte(secret), 0o600); err != nil {
		t.Fatal(err)
	}
	config, err := keys.FromSharedSecret(path)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func newEncryptedRig(t *testing.T, adjust func(*Limits)) (*rig, *tls.Config) {
	config := sharing(t, "the secret of these tests")
	return newRigOf(t, testProtocol{}, config, adjust), config
}

func TestTLSCarriesFramesAndSectionsToAReaderThatFallsBehind(t *testing.T) {
	r, config := newEncryptedRig(t, nil)
	content := noise(1 << 20)
	section := r.sections(content, true)
	client, frame := tls.Client(r.dialRaw(env.ClientPort), config), makeFrame(plainKind, 300_000)
	r.must(client.Handshake())
	e := next(r, r.accepted)
	r.send(client, frame)
	r.receive(e, frame).Release()

	want := congest(r, e, noise(50_001)) // which leaves a record half sent
	for _, size := range []int{1, copyBelow, copyBytes + 1, len(content)} {
		r.Post(func() {
			e.Write(content[:size])
			e.WriteSection(section(0, size))
		})
		want = append(append(want, content[:size]...), content[:size]...)
	}
	got := make([]byte, len(want))
	_, err := io.ReadFull(client, got)
	if r.must(err); !bytes.Equal(got, want) {
		t.Error("bytes were changed on their way")
	}
}

func TestCoreHearsOnlyOfThoseWhoFinishTheHandshake(t *testing.T) {
	r, config := newEncryptedRig(t, nil)
	plain, endless := r.dialRaw(env.PeerPort), r.dialRaw(env.PeerPort)
	r.send(plain, makeFrame(plainKind, 100))
	// A greeting that claims 60,000 bytes, in records of 1,000.
	record := append([]byte{22, 3, 1, 0x03, 0xe8, 1, 0, 0xea, 0x60}, make([]byte, 996)...)
	r.send(endless, bytes.Repeat(record, 50))
	guess := sharing(t, "a guess at that secret")
	guess.VerifyConnection = nil
	for _, intruder := range []io.Reader{plain, endless, tls.Client(r.dialRaw(env.PeerPort), guess)} {
		if _, err := io.ReadAll(intruder); os.IsTimeout(err) {
			t.Error("an intruder's connection was kept open")
		}
	}
	if len(r.accepted) > 0 {
		t.Fatal("core heard of an intruder")
	}

	dialer, frame := newEnd(), makeFrame(plainKind, 100)
	r.Post(func() {
		dialer.Conn = r.Dial(r.address(env.PeerPort), testProtocol{}, dialer)
		dialer.Write(frame)
	})
	r.receive(next(r, r.accepted), frame).Release()
	r.must(tls.Client(r.dialRaw(env.PeerPort), config).Handshake())
}

func TestASilentCallerIsClosedWhenTheHandshakeIsOverdue(t *testing.T) {
	r, _ := newEncryptedRig(t, func(l *Limits) { l.Handshake = 50 * time.Millisecond })
	r.expectAll(r.dialRaw(env.ClientPort), nil)
	r.await("the connection to be uncounted", func() bool { return r.connectionCount() == 0 })
}
