package server

import (
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"

	"google.golang.org/grpc"

	"github.com/weir/weir/internal/decide"
	"github.com/weir/weir/internal/policy"
)

// A decider is the decision service and its listeners. The zero decider is none.
type decider struct {
	service *decide.Service
	http    *listener
	// rpc holds the address that grpc serves. Its own HTTP server is not used.
	rpc         *listener
	grpc        *decide.GRPC
	certificate certificate
}

// listenDecide takes the addresses of the decision service.
func (s *Server) listenDecide(d *policy.Decide) (err error) {
	if d == nil {
		return nil
	}
	if s.decider.http, err = s.listen("decide", "decide.listen", d.Listen); err != nil {
		return err
	}
	s.front = append(s.front, s.decider.http)
	s.decider.http.http.TLSConfig = s.decider.certificate.config()
	if d.GRPCListen != "" {
		s.decider.rpc, err = s.listen("grpc", "decide.grpc_listen", d.GRPCListen)
	}
	return err
}

// mountDecide puts the service on its listeners, once there is a gate.
func (s *Server) mountDecide() {
	d := &s.decider
	if d.http == nil {
		return
	}
	d.service = decide.New(s.gate, s.log)
	d.http.http.Handler = s.guarded(s.counted(rationed(d.service)))
	if d.rpc != nil {
		d.rpc.http.TLSConfig = d.certificate.config()
		d.grpc = d.service.GRPC(d.rpc.http.TLSConfig)
		d.rpc.serveOther = func() error {
			if err := d.grpc.Serve(rpcListener{d.rpc}); !errors.Is(err, grpc.ErrServerStopped) {
				return err
			}
			return nil
		}
	}
}

// An rpcListener has a connection count as idle until it carries an asker's
// call, so that strangers who fill the listener give way to Envoy.
type rpcListener struct{ *listener }

func (l rpcListener) Accept() (net.Conn, error) {
	c, err := l.listener.Accept()
	if err != nil {
		return nil, err
	}
	noteIdleness(c, http.StateNew)
	return rpcConn{c, &rpcPeer{c.RemoteAddr(), sync.OnceFunc(func() { noteIdleness(c, http.StateActive) })}}, nil
}

type rpcConn struct {
	net.Conn
	peer *rpcPeer
}

func (c rpcConn) RemoteAddr() net.Addr { return c.peer }

// An rpcPeer is a [decide.Peer]. The address is all that grpc-go shows a call of its connection.
type rpcPeer struct {
	net.Addr
	asked func()
}

func (p *rpcPeer) Asked() { p.asked() }

func (d *decider) drain() {
	if d.grpc != nil {
		d.grpc.Drain()
	}
}

func (d *decider) close() {
	if d.grpc != nil {
		d.grpc.Stop()
	}
	if d.service != nil {
		d.service.Close()
	}
}

// watchDecide lists the folders afresh, so that a file which is new and faulty is watched until it is mended.
func (s *Server) watchDecide(d *policy.Decide) {
	if d == nil {
		return
	}
	var paths []string
	for _, path := range d.Envoy.Paths {
		files, folders, _, _ := policy.ListEnvoyFiles(path) // the load reports what cannot be listed
		paths = slices.Concat(paths, files, folders)
	}
	for _, path := range paths {
		s.files.add(path)
	}
}

// keepDecideListeners is keepFixedSettings for the decision service. What guards a listener stays with its address.
func keepDecideListeners(names *[]string, old, next *policy.Policy) error {
	was, now := old.Decide, next.Decide
	if (was == nil) != (now == nil) || old.Proxies() != next.Proxies() {
		return errors.New("the decision service and the gateway cannot be turned on or off without a restart")
	}
	if was != nil && (was.Listen != now.Listen || was.GRPCListen != now.GRPCListen || (was.TLS == nil) != (now.TLS == nil) || (was.ClientCA == "") != (now.ClientCA == "")) {
		now.Listen, now.GRPCListen, now.Token, now.TLS, now.ClientCA = was.Listen, was.GRPCListen, was.Token, was.TLS, was.ClientCA
		now.Plaintext = was.Plaintext
		*names = append(*names, "decide's listen, grpc_listen, token, tls and client_ca")
	}
	return nil
}
