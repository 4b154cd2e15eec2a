package redisstore

import (
	"log/slog"
	"os"
	"regexp"
	"strings"
	"testing"

	ct "github.com/weir/weir/internal/counter/countertest"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/testbed"
)

// grant makes the user that the manual gives, with the password "p@ss/word".
func grant(t *testing.T, server *testbed.Redis) {
	manual, err := os.ReadFile("../docs/fleet.md")
	if err != nil {
		t.Fatal(err)
	}
	var command []any
	for word := range strings.FieldsSeq(regexp.MustCompile("ACL SETUSER[^`]*").FindString(string(manual))) {
		command = append(command, strings.Replace(word, "PASSWORD", "p@ss/word", 1))
	}
	server.Do(command...)
}

const credentials = "weir:p%40ss%2Fword@"

func TestTheDocumentedUserIsEnough(t *testing.T) {
	t.Parallel()
	server, cluster := testbed.StartRedis(t), testbed.RedisCluster(t)
	sentinel := testbed.RedisSentinel(t, server, "user watcher on >look +@all &*")
	servers := append(cluster.Masters, server) //nolint:gocritic // a new list
	for _, r := range servers {
		grant(t, r)
	}
	for _, url := range []string{server.URL + "/3", cluster.URL, sentinel.URL + "/2?sentinel_username=watcher&sentinel_password=look"} {
		p := settings(strings.Replace(url, "://", "://"+credentials, 1))
		p.Namespace = "weir"
		s, tokens, slot := start(t, p), hourly(10, 1), ct.Charge(ct.Limit(ct.Concurrency(1)), "", 1)
		counted(t, s, tokens)
		counted(t, s, tokens)
		ct.Settle(s, counted(t, s, slot), -1)
		awaitBalance(t, s, slot, 1)
	}
	for _, r := range servers {
		r.AwaitReply("user=weir", "client", "list")
		if denied := r.Do("acl", "log").([]any); len(denied) > 0 {
			t.Errorf("the server denied %v", denied)
		}
	}
	server.AwaitReply("db2:", "info", "keyspace")
	server.AwaitReply("db3:", "info", "keyspace")
	sentinel.AwaitReply("user=watcher", "client", "list")
}

func TestTLSChecksBothSides(t *testing.T) {
	t.Parallel()
	cert, key, _ := testbed.Certificate(t, t.TempDir())
	stranger, _, _ := testbed.Certificate(t, t.TempDir())
	addr := testbed.FreeAddr(t)
	server := testbed.StartRedis(t, "tls-port "+testbed.Port(addr), "tls-cert-file "+cert, "tls-key-file "+key, "tls-ca-cert-file "+cert)
	grant(t, server)
	connect := func(user, ca string) *node {
		p := settings("rediss://" + user + addr)
		p.Namespace, p.Counters.CA, p.Counters.TLS = "weir", ca, &policy.TLS{Cert: cert, Key: key}
		return start(t, p)
	}
	counted(t, connect(credentials, cert), hourly(1, 1))
	for cause, s := range map[string]*node{"unknown authority": connect(credentials, stranger), "WRONGPASS": connect("weir:hunter2@", cert)} {
		if got := ct.Admit(s, hourly(1, 1)); got.Verdict != meter.Unknown {
			t.Errorf("%s: got %+v", cause, got.Outcome)
		}
		s.awaitLog(t, cause)
		if s.logged("hunter2")+s.logged("p@ss")+s.logged("p%40ss") > 0 {
			t.Errorf("%s: a password was logged", cause)
		}
	}

	p := settings("rediss://" + addr)
	p.Counters.CA = key
	if _, err := Open(p, slog.Default()); err == nil || !strings.Contains(err.Error(), "holds no PEM certificate") {
		t.Errorf("a key as the CA gave %v", err)
	}
}
