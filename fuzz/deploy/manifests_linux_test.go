package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.yaml.in/yaml/v2"

	"quipu/fuzz/harness"
)

// deployment is a manifest, as far as an engine acts on it.
type deployment struct {
	nodes []*container
	// secrets is the folder that make-secrets has filled.
	secrets string
	// inside is where a client in another container begins.
	inside string
	// published leads from each address for outside clients to a node's port. outside is where such a client begins.
	published map[string]publishedPort
	outside   string
	// ready runs the manifest's own checks of a node.
	ready func(*container) error
}

type publishedPort struct {
	node   *container
	number int
}

func makeSecrets(t *testing.T, args ...string) (folder string) {
	t.Helper()
	script := filepath.Join(t.TempDir(), "make-secrets")
	check(t, os.WriteFile(script, readDeployed(t, "make-secrets"), 0o600))
	harness.Run(t, "", exec.Command("bash", append([]string{script}, args...)...)).OK()
	return filepath.Join(filepath.Dir(script), "secrets")
}

func readCompose(t *testing.T, e *engine) *deployment {
	var file struct {
		Services map[string]struct {
			Command, Ports, Volumes, Secrets []string
			Environment                      map[string]string
			Healthcheck                      struct{ Test []string }
		}
		Secrets map[string]struct{ File string }
	}
	check(t, yaml.Unmarshal(readDeployed(t, "compose.yaml"), &file))
	d := &deployment{secrets: makeSecrets(t), inside: "quipu-0:9092", outside: "127.0.0.1:9092", published: map[string]publishedPort{}}
	for _, name := range slices.Sorted(maps.Keys(file.Services)) {
		service := file.Services[name]
		node := &container{names: []string{name}, args: service.Command, env: service.Environment, secrets: map[string]mount{}}
		_, node.volume, _ = strings.Cut(service.Volumes[0], ":")
		for _, secret := range service.Secrets { // each keeps the owner and the mode that it has on the machine
			source := filepath.Join(filepath.Dir(d.secrets), file.Secrets[secret].File)
			info, err := os.Stat(source)
			check(t, err)
			node.secrets["/run/secrets/"+secret] = mount{source: source, mode: info.Mode()}
		}
		for _, port := range service.Ports {
			colon := strings.LastIndexByte(port, ':')
			number, err := strconv.Atoi(port[colon+1:])
			check(t, err)
			if d.published[port[:colon]] = (publishedPort{node, number}); !strings.HasPrefix(port, "127.0.0.1:") {
				t.Errorf("%s is published beyond loopback", port)
			}
		}
		d.nodes = append(d.nodes, node)
	}
	d.ready = func(c *container) error {
		if test := e.exec(c, "", file.Services[c.names[0]].Healthcheck.Test[1:]...); test.Wait() != 0 {
			return errors.New(test.Stderr())
		}
		return nil
	}
	return d
}

// object is the parts of a Service or a StatefulSet that decide whether a cluster works.
type object struct {
	Kind     string
	Metadata struct{ Name string }
	Spec     struct {
		Selector                 map[string]any
		ClusterIP                string `yaml:"clusterIP"`
		PublishNotReadyAddresses bool   `yaml:"publishNotReadyAddresses"`
		Ports                    []struct {
			Port       int
			TargetPort string `yaml:"targetPort"`
		}

		ServiceName         string `yaml:"serviceName"`
		PodManagementPolicy string `yaml:"podManagementPolicy"`
		Replicas            int
		Template            struct {
			Metadata struct{ Labels map[string]string }
			Spec     podSpec
		}
	}
}

type podSpec struct {
	SecurityContext struct {
		RunAsUser int `yaml:"runAsUser"`
		FSGroup   int `yaml:"fsGroup"`
	} `yaml:"securityContext"`
	Containers []struct {
		Args []string
		Env  []struct {
			Name, Value string
			ValueFrom   struct {
				FieldRef map[string]string `yaml:"fieldRef"`
			} `yaml:"valueFrom"`
		}
		Ports []struct {
			Name          string
			ContainerPort int `yaml:"containerPort"`
		}
		Startup      probe               `yaml:"startupProbe"`
		Liveness     probe               `yaml:"livenessProbe"`
		Readiness    probe               `yaml:"readinessProbe"`
		VolumeMounts []map[string]string `yaml:"volumeMounts"`
	}
	Volumes []struct {
		Secret struct {
			DefaultMode os.FileMode `yaml:"defaultMode"`
		}
	}
}

type probe struct {
	HTTPGet struct{ Path, Port, Scheme string } `yaml:"httpGet"`
}

func readObjects(t *testing.T, files ...string) map[string]object {
	objects := map[string]object{}
	for _, name := range files {
		for decoder := yaml.NewDecoder(bytes.NewReader(readDeployed(t, name))); ; {
			var o object
			err := decoder.Decode(&o)
			if errors.Is(err, io.EOF) {
				break
			}
			check(t, err)
			objects[o.Kind+"/"+o.Metadata.Name] = o
		}
	}
	return objects
}

const testNamespace, testDomain = "streams", "quipu.example.com"

// serviceLinks are what the kubelet adds for Services of such names, if someone drops enableServiceLinks: false.
var serviceLinks = map[string]string{
	"QUIPU_PORT": "tcp://10.96.0.7:9092", "QUIPU_SERVICE_HOST": "10.96.0.7", "QUIPU_BOOTSTRAP_SERVICE_PORT_INSIDE": "9092",
	"QUIPU_0_OUTSIDE_PORT_9094_TCP_ADDR": "10.96.0.8", "QUIPU_HTTP_PORT": "tcp://10.96.0.9:9644",
}

var reference = regexp.MustCompile(`\$\(\w+\)`)

// newPod is the kubelet's reading of the pod with that ordinal.
func newPod(set object, index int, secrets string) *container {
	pod, spec := set.Spec.Template.Spec, set.Spec.Template.Spec.Containers[0]
	name := fmt.Sprint(set.Metadata.Name, "-", index)
	node := &container{
		names: []string{fmt.Sprintf("%s.%s.%s.svc", name, set.Spec.ServiceName, testNamespace)},
		args:  spec.Args, env: maps.Clone(serviceLinks), secrets: map[string]mount{},
	}
	fields := map[string]string{"metadata.name": name, "metadata.namespace": testNamespace, "metadata.labels['apps.kubernetes.io/pod-index']": strconv.Itoa(index)}
	for _, variable := range spec.Env { // each can refer only to those before it
		node.env[variable.Name] = fields[variable.ValueFrom.FieldRef["fieldPath"]] +
			reference.ReplaceAllStringFunc(variable.Value, func(found string) string { return node.env[found[2:len(found)-1]] })
	}
	for _, volume := range spec.VolumeMounts {
		if volume["name"] == "data" {
			node.volume = volume["mountPath"]
			continue
		}
		for _, file := range []string{"ca.pem", "node.pem", "node.key", "admin.password", "peer.secret"} {
			node.secrets[volume["mountPath"]+"/"+file] = mount{filepath.Join(secrets, file), pod.Volumes[0].Secret.DefaultMode, pod.SecurityContext.FSGroup}
		}
	}
	return node
}

// readKubernetes has more pods than the manifest says, as after `kubectl scale`.
func readKubernetes(t *testing.T, e *engine, morePods int) *deployment {
	objects := readObjects(t, "kubernetes.yaml", "kubernetes-outside.yaml")
	set := objects["StatefulSet/quipu"]
	pod, spec, headless := set.Spec.Template.Spec, set.Spec.Template.Spec.Containers[0], objects["Service/"+set.Spec.ServiceName].Spec
	if set.Spec.PodManagementPolicy != "Parallel" || headless.ClusterIP != "None" || !headless.PublishNotReadyAddresses {
		t.Fatal("pods would not all start, or have no names before they are ready: none could find the others")
	}
	if pod.SecurityContext.RunAsUser != user {
		t.Fatalf("the pod runs as %d, and not as the image's user", pod.SecurityContext.RunAsUser)
	}
	for _, selector := range []any{headless.Selector, objects["Service/quipu-bootstrap"].Spec.Selector, objects["PodDisruptionBudget/quipu"].Spec.Selector["matchLabels"]} {
		if labels := set.Spec.Template.Metadata.Labels; fmt.Sprint(selector) != fmt.Sprint(labels) {
			t.Errorf("the selector %v does not pick pods with %v", selector, labels)
		}
	}
	ports := map[string]int{}
	for _, port := range spec.Ports {
		ports[port.Name] = port.ContainerPort
	}
	d := &deployment{secrets: makeSecrets(t, testNamespace, testDomain), outside: "quipu-0." + testDomain + ":9094", published: map[string]publishedPort{}}
	pods := map[any]*container{}
	for i := range set.Spec.Replicas + morePods {
		d.nodes = append(d.nodes, newPod(set, i, d.secrets))
		pods[fmt.Sprint("quipu-", i)] = d.nodes[i]
	}
	for i := range set.Spec.Replicas {
		service := objects[fmt.Sprintf("Service/quipu-%d-outside", i)].Spec
		d.published[fmt.Sprintf("quipu-%d.%s:%d", i, testDomain, service.Ports[0].Port)] =
			publishedPort{pods[service.Selector["statefulset.kubernetes.io/pod-name"]], ports[service.Ports[0].TargetPort]}
	}
	bootstrap := "quipu-bootstrap." + testNamespace + ".svc"
	d.nodes[1].names = append(d.nodes[1].names, bootstrap)
	d.inside = fmt.Sprint(bootstrap, ":", ports[objects["Service/quipu-bootstrap"].Spec.Ports[0].TargetPort])
	d.ready = func(c *container) (err error) {
		for _, p := range []probe{spec.Startup, spec.Liveness, spec.Readiness} {
			err = errors.Join(err, e.probe(strings.ToLower(p.HTTPGet.Scheme)+"://"+c.port(ports[p.HTTPGet.Port])+p.HTTPGet.Path))
		}
		return err
	}
	return d
}
