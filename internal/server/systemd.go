package server

import (
	"fmt"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// closingTime is ample for what follows a drain: settling the calls that were cut off, and saving the counters.
const closingTime = 15 * time.Second

func (s *Server) tellSystemdReady() { s.tellSystemd(daemon.SdNotifyReady) }

// tellSystemdStopping asks for the time to drain, whatever the unit's own stop timeout is.
func (s *Server) tellSystemdStopping(drain time.Duration) {
	s.tellSystemd(fmt.Sprintf("%s\nEXTEND_TIMEOUT_USEC=%d", daemon.SdNotifyStopping, drain.Microseconds()+closingTime.Microseconds()))
}

// tellSystemd does nothing unless systemd started the process and waits to hear from it.
func (s *Server) tellSystemd(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		s.log.Warn("cannot notify systemd", "error", err)
	}
}
