package testbed

import (
	"fmt"
	"os/exec"
)

// Nginx runs nginx with one server on a free port, and returns its URL. The
// directives in httpBlock go in the http block, and those in serverBlock in the server's.
func Nginx(t T, workers int, httpBlock, serverBlock string) string {
	t.Helper()
	dir, addr := t.TempDir(), FreeAddr(t)
	processes := fmt.Sprintf("worker_processes %d;", workers)
	if workers == 1 {
		processes = "master_process off;" // which also keeps the test's user, and so its access to dir
	}
	conf := WriteFile(t, dir, "nginx.conf", fmt.Sprintf(`daemon off;
%s
pid nginx.pid;
error_log stderr crit;
events { worker_connections 1000; }
http {
	access_log off;
	keepalive_requests 1000000000;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	uwsgi_temp_path uwsgi;
	scgi_temp_path scgi;
	%s
	server {
		listen %s;
		%s
	}
}
`, processes, httpBlock, addr, serverBlock))
	Start(t, exec.Command(Program(t, "nginx"), "-p", dir, "-c", conf, "-e", "stderr")).AwaitListen(addr)
	return "http://" + addr
}
