package main

import (
	"archive/tar"
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"quipu/fuzz/harness"
)

// container is what a manifest asks an engine to run.
type container struct {
	// names are those by which other containers find it.
	names []string
	args  []string
	env   map[string]string
	// secrets has the file to mount at each path.
	secrets map[string]mount
	// volume is where its disk is mounted.
	volume string

	root, address string
	namespace     namespace
	process       *harness.Process
}

type mount struct {
	source string
	mode   os.FileMode
	group  int
}

// namespace is a network namespace, which lasts as long as the test.
type namespace struct {
	t   *testing.T
	pid int
}

func newNamespace(t *testing.T) namespace {
	t.Helper()
	holder := harness.Spawn(t, "a namespace", exec.Command("unshare", "--net", "sh", "-c", "echo made; exec sleep 3600"))
	holder.AwaitOutput("made")
	return namespace{t, holder.Pid()}
}

func (n namespace) path() string { return fmt.Sprintf("/proc/%d/ns/net", n.pid) }

func (n namespace) command(args ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{"--net=" + n.path()}, args...)...)
}

// ip runs commands of iproute2, one a line.
func (n namespace) ip(format string, args ...any) {
	n.t.Helper()
	harness.Run(n.t, fmt.Sprintf(format+"\n", args...), n.command("ip", "-batch", "-")).OK()
}

// dial connects from inside the namespace, to an IP address.
func (n namespace) dial(ctx context.Context, address string) (net.Conn, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var files [2]*os.File
	for i, path := range []string{n.path(), "/proc/thread-self/ns/net"} {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		files[i] = file
	}
	if err := unix.Setns(int(files[0].Fd()), unix.CLONE_NEWNET); err != nil {
		return nil, err
	}
	// The thread goes back, and does not end: the processes that it has started would end with it.
	defer func() {
		if err := unix.Setns(int(files[1].Fd()), unix.CLONE_NEWNET); err != nil {
			panic(err)
		}
	}()
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// engine stands in for Docker or a kubelet. Each container gets the unpacked image as its root, the image's user,
// and a network namespace on one bridge. Nothing leads from there to the machine's own network.
type engine struct {
	t          *testing.T
	image      *loadedImage
	host       namespace
	containers []*container
}

func newEngine(t *testing.T) *engine {
	t.Helper()
	for _, tool := range []string{"ip", "unshare", "nsenter", "openssl", "bash"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skip("containers need " + tool)
		}
	}
	if os.Geteuid() != 0 {
		t.Skip("containers need root")
	}
	if out, err := exec.Command("unshare", "--net", "ip", "link", "add", "bridge", "type", "bridge").CombinedOutput(); err != nil {
		t.Skipf("containers need network namespaces and a bridge: %s", out)
	}
	e := &engine{t: t, image: loadImage(t), host: newNamespace(t)}
	e.host.ip("link add name br0 type bridge\naddress add 10.0.0.1/24 dev br0\nlink set br0 up")
	return e
}

// create gives the containers their files and addresses.
func (e *engine) create(containers ...*container) {
	e.t.Helper()
	hosts := "127.0.0.1 localhost\n"
	for i, c := range containers {
		c.namespace, c.address, c.root = newNamespace(e.t), fmt.Sprint("10.0.0.", 10+i), e.t.TempDir()
		e.host.ip("link add name veth%d type veth peer name eth0 netns %d\nlink set veth%[1]d master br0 up", i, c.namespace.pid)
		c.namespace.ip("address add %s/24 dev eth0\nlink set eth0 up\nlink set lo up", c.address)
		hosts += c.address + " " + strings.Join(c.names, " ") + "\n"
	}
	for _, c := range containers {
		check(e.t, os.Chmod(c.root, 0o755))
		for _, header := range e.image.headers {
			e.place(c, header, e.image.content[header.Name])
		}
		e.place(c, &tar.Header{Name: "/etc/hosts", Mode: 0o644}, []byte(hosts))
		for path, secret := range c.secrets {
			content, err := os.ReadFile(secret.source)
			check(e.t, err)
			e.place(c, &tar.Header{Name: path, Mode: int64(secret.mode), Gid: secret.group}, content)
		}
		if c.volume != "" { // as on a new ext4 volume
			e.place(c, &tar.Header{Name: c.volume + "/lost+found", Mode: 0o700, Typeflag: tar.TypeDir}, nil)
		}
	}
	e.containers = containers
}

func (e *engine) place(c *container, header *tar.Header, content []byte) {
	e.t.Helper()
	path := filepath.Join(c.root, header.Name)
	check(e.t, os.MkdirAll(filepath.Dir(path), 0o755))
	if header.Typeflag == tar.TypeDir {
		check(e.t, os.MkdirAll(path, 0o700))
	} else {
		check(e.t, os.WriteFile(path, content, 0o600))
	}
	check(e.t, os.Chown(path, header.Uid, header.Gid))
	check(e.t, os.Chmod(path, header.FileInfo().Mode()))
}

// command is `docker exec`.
func (e *engine) command(c *container, args ...string) *exec.Cmd {
	e.t.Helper()
	user, group, _ := strings.Cut(e.image.config.User, ":")
	unshare, err := exec.LookPath("unshare") // the container's PATH is not this machine's
	check(e.t, err)
	cmd := c.namespace.command(append([]string{unshare, "--root", c.root, "--wd", e.image.config.WorkingDir, "--setuid", user, "--setgid", group, "--"}, args...)...)
	cmd.Env = slices.Clone(e.image.config.Env)
	for _, name := range slices.Sorted(maps.Keys(c.env)) {
		cmd.Env = append(cmd.Env, name+"="+c.env[name])
	}
	return cmd
}

func (e *engine) exec(c *container, input string, args ...string) *harness.Process {
	e.t.Helper()
	return harness.Run(e.t, input, e.command(c, args...))
}

func (e *engine) start(c *container) {
	e.t.Helper()
	args := c.args
	if args == nil {
		args = e.image.config.Cmd
	}
	c.process = harness.Spawn(e.t, "the container "+c.address, e.command(c, slices.Concat(e.image.config.Entrypoint, args)...))
	e.t.Cleanup(c.process.Kill)
}

// stop is `docker stop`, which must not come to a kill.
func (e *engine) stop(c *container) {
	e.t.Helper()
	c.process.Signal(unix.SignalNum(e.image.config.StopSignal))
	c.process.OK()
}

// port is an address at which the engine's machine reaches a container.
func (c *container) port(number int) string { return net.JoinHostPort(c.address, strconv.Itoa(number)) }
