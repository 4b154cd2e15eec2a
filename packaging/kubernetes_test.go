package packaging

import (
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/weir/weir/internal/testbed"
)

type probe struct {
	HTTPGet struct{ Path, Port string } `yaml:"httpGet"`
}

// A pod is the part of the Deployment's template that has to agree with the policy.
type pod struct {
	Grace      int `yaml:"terminationGracePeriodSeconds"`
	Containers []struct {
		Args  []string
		Ports []struct {
			Name   string
			Number int `yaml:"containerPort"`
		}
		Startup   probe `yaml:"startupProbe"`
		Liveness  probe `yaml:"livenessProbe"`
		Readiness probe `yaml:"readinessProbe"`
		Lifecycle struct {
			PreStop struct{ Sleep struct{ Seconds int } } `yaml:"preStop"`
		}
	}
}

func shippedPod(t *testing.T) pod {
	t.Helper()
	var deployment struct {
		Spec struct{ Template struct{ Spec pod } }
	}
	if err := yaml.NewDecoder(strings.NewReader(shipped(t, "deploy/kubernetes/gateway.yaml"))).Decode(&deployment); err != nil {
		t.Fatal(err)
	}
	return deployment.Spec.Template.Spec
}

func TestKubernetesReplicasAnswerTheirProbesAndShareALimit(t *testing.T) {
	t.Parallel()
	pod, api := shippedPod(t), startAPI(t)
	container := pod.Containers[0]
	env := append(os.Environ(), "WEIR_ADMIN_TOKEN="+strings.Repeat("0123", 16),
		"WEIR_COUNTERS="+testbed.StartRedis(t).URL, "WEIR_RECORDS="+testbed.StartPostgres(t).URL)

	var key string
	var urls []string
	for range 2 {
		// Each port of the pod gets one on loopback.
		dir, addrs := t.TempDir(), map[string]string{}
		edits := []string{"http://api:3000", api, "/var/lib/weir", dir, "600/1m, burst: 100", "1/1h, burst: 5", "data_dir:", "store: {timeout: 30s}\ndata_dir:"}
		for _, port := range container.Ports {
			addrs[port.Name] = testbed.FreeAddr(t)
			edits = append(edits, "listen: :"+strconv.Itoa(port.Number), "listen: "+addrs[port.Name])
		}
		testbed.WriteFile(t, dir, "weir.yaml", shipped(t, "deploy/kubernetes/weir.yaml", edits...))
		if key == "" {
			create := testbed.Command(t, dir, "keys", "create", "--tenant", "acme")
			create.Env = env
			key = testbed.Start(t, create).AwaitOutput(keyLine)[1]
		}

		serve := testbed.Command(t, dir, container.Args...)
		serve.Env = env
		replica := testbed.Start(t, serve)
		replica.AwaitOutput(`"msg":"ready"`)
		for _, p := range []probe{container.Startup, container.Liveness, container.Readiness} {
			if status, body := get("http://"+addrs[p.HTTPGet.Port]+p.HTTPGet.Path, ""); status != http.StatusOK {
				t.Errorf("probe %v: %d %s", p, status, body)
			}
		}
		urls = append(urls, "http://"+addrs["http"])
	}
	admits(t, 5, key, urls...)
}

func TestKubernetesWaitsForTheDrain(t *testing.T) {
	t.Parallel()
	var policy struct{ Timeouts struct{ Drain time.Duration } }
	if err := yaml.Unmarshal([]byte(shipped(t, "deploy/kubernetes/weir.yaml")), &policy); err != nil {
		t.Fatal(err)
	}
	pod := shippedPod(t)
	sleep, drain := pod.Containers[0].Lifecycle.PreStop.Sleep.Seconds, int(policy.Timeouts.Drain.Seconds())
	if sleep == 0 || drain == 0 || pod.Grace <= sleep+drain {
		t.Errorf("a grace of %d s, for a sleep of %d s and a drain of %d s", pod.Grace, sleep, drain)
	}
}
