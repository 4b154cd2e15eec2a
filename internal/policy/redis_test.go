package policy

import (
	"net"
	"reflect"
	"strings"
	"testing"
)

var redisURLs = map[string]Redis{
	"redis://cache":                          {Addrs: []string{"cache:6379"}},
	"REDISS://app:p%2Fw@[::1]:7000/2":        {Addrs: []string{"[::1]:7000"}, TLS: true, Username: "app", Password: "p/w", DB: 2},
	"redis://:a@b,c@cache/":                  {Addrs: []string{"cache:6379"}, Password: "a@b,c"},
	"rediss+cluster://a:7000,b,[::1]:7001/0": {Addrs: []string{"a:7000", "b:6379", "[::1]:7001"}, TLS: true, Cluster: true},
	"redis+sentinel://:pw@a,b:1/main/3?sentinel_username=u&sentinel_password=s": {
		Addrs: []string{"a:26379", "b:1"}, Password: "pw", DB: 3, Master: "main", SentinelUsername: "u", SentinelPassword: "s",
	},
}

func TestRedisURLsAreTakenApart(t *testing.T) {
	for url, want := range redisURLs {
		if got, err := ParseRedis(url); err != nil || !reflect.DeepEqual(*got, want) {
			t.Errorf("%s: got %+v, %v", url, got, err)
		}
	}
}

func TestABadRedisURLNamesTheFixAndNotThePassword(t *testing.T) {
	for url, fix := range map[string]string{
		"cache:6379":                           "redis://",
		"redis://":                             "each host",
		"redis://:hunter2@cache:99999":         "each host",
		"redis://]":                            "each host",
		"redis://:hunter2@::1":                 "each host",
		"redis+cluster://:hunter2@a,,b":        "each host",
		"redis://:hunter2/x@cache":             "percent-encode",
		"redis://:hunter2#x@cache":             "percent-encode",
		"redis://:hunter2?x@cache":             "percent-encode",
		"redis://:hunter2%@cache":              "percent-encode",
		"redis://:hunter2@a,b":                 "several hosts",
		"redis://cache/hunter2":                "database number",
		"redis+cluster://:hunter2@a/1":         "only /0",
		"redis+sentinel://:hunter2@a":          "name the master",
		"redis://cache?password=hunter2":       "no parameters",
		"redis://a?sentinel_password=hunter2":  "no parameters",
		"redis+sentinel://a/m?master=hunter2x": "no parameters",
	} {
		_, err := Parse([]byte("counters: '"+url+"'\nroutes: [{match: /, limits: []}]"), "weir.yaml")
		if err == nil || !strings.Contains(err.Error(), fix) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want it to say %q", url, err, fix)
		}
	}
}

func FuzzParseRedis(f *testing.F) {
	for url := range redisURLs {
		f.Add(url)
	}
	f.Fuzz(func(t *testing.T, url string) {
		r, err := ParseRedis(url)
		if err != nil {
			return
		}
		for _, addr := range r.Addrs {
			if host, _, err := net.SplitHostPort(addr); err != nil || host == "" {
				t.Errorf("%q gave the address %q", url, addr)
			}
		}
	})
}
