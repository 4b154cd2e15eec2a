package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weir/weir/internal/logfile"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/simulate"
)

func simulateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "simulate LOG...",
		Short:   "Replay access logs through the policy, and report who would be refused",
		Example: "  weir simulate access.log access.log.1.gz --spare 99% --html report.html\n  weir simulate access.log --compare stricter.yaml",
		Args:    withUsage(cobra.MinimumNArgs(1)),
	}
	var o simulate.Options
	flags, asJSON := cmd.Flags(), jsonFlag(cmd)
	other := flags.String("compare", "", "replay this policy `file` too, and report the difference")
	spare := flags.String("spare", "", "suggest numbers that would refuse nothing to this `share` of callers, such as 99%")
	html := flags.String("html", "", "also write the report, with plots, to this `file`")
	unit := flags.String("duration-unit", "", "s, ms, us or ns: the unit of a duration whose format does not fix one")
	flags.StringVar(&o.Host, "host", "localhost", "the host of requests whose lines name none")
	flags.StringToStringVar(&o.Attributes, "attribute", nil, "take an attribute from a field of the log, as `name=field`, such as tenant=remote_user")
	flags.IntVar(&o.Top, "top", 10, "how many callers to list for each limit")
	cmd.RunE = func(cmd *cobra.Command, paths []string) (err error) {
		if o.Policy, err = policy.Load(policyPath(cmd)); err != nil {
			return err
		}
		if *other != "" {
			if o.Other, err = policy.Load(*other); err != nil {
				return err
			}
		}
		if o.Spare, err = parseShare(*spare); err != nil {
			return err
		}
		if *unit != "" {
			if o.DurationUnit, err = time.ParseDuration("1" + *unit); err != nil {
				return errors.New("--duration-unit must be s, ms, us or ns")
			}
		}
		if holdsOtherData(*html) {
			return fmt.Errorf("--html would overwrite %s, which is not an HTML page: name a file for the report, such as --html report.html", *html)
		}
		o.Top = max(0, o.Top)
		report, err := simulateFiles(cmd, paths, o)
		if err != nil {
			return err
		}
		if *html != "" {
			var page bytes.Buffer
			if err := errors.Join(report.WriteHTML(&page), os.WriteFile(*html, page.Bytes(), 0o600)); err != nil {
				return err
			}
		}
		if *asJSON {
			return printJSON(cmd, report)
		}
		return report.Print(cmd.OutOrStdout())
	}
	return cmd
}

// holdsOtherData catches a slip such as --html *.log, which would put the report in place of a log.
func holdsOtherData(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return false
	}
	f, err := os.Open(path)
	if err != nil {
		return true
	}
	defer f.Close()
	start, _ := io.ReadAll(io.LimitReader(f, 512))
	return !strings.HasPrefix(http.DetectContentType(start), "text/html")
}

// parseShare reads 99% or 0.99. A bare 99 is a percentage too.
func parseShare(text string) (float64, error) {
	if text == "" {
		return 0, nil
	}
	number, percent := strings.CutSuffix(text, "%")
	share, err := strconv.ParseFloat(number, 64)
	if percent || share > 1 {
		share /= 100
	}
	if err == nil && share > 0 && share <= 1 {
		return share, nil
	}
	return 0, fmt.Errorf("--spare: %q is not a share of callers, such as 99%%", text)
}

// simulateFiles takes - for standard input, and shows a progress bar on a terminal.
func simulateFiles(cmd *cobra.Command, paths []string, o simulate.Options) (*simulate.Report, error) {
	sources, size := make([]logfile.Source, len(paths)), int64(0)
	for i, path := range paths {
		if sources[i] = (logfile.Source{Name: "standard input", Reader: cmd.InOrStdin()}); path == "-" {
			continue
		}
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		if info, err := f.Stat(); err == nil {
			size += info.Size()
		}
		sources[i] = logfile.Source{Name: path, Reader: f}
	}
	if size > 1<<20 && term.IsTerminal(int(os.Stderr.Fd())) {
		bar := progressbar.NewOptions64(size, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowBytes(true),
			progressbar.OptionThrottle(200*time.Millisecond), progressbar.OptionClearOnFinish())
		defer func() { _ = bar.Finish() }()
		for i := range sources {
			if paths[i] != "-" {
				sources[i].Reader = io.TeeReader(sources[i].Reader, unfailing{bar})
			}
		}
	}
	return simulate.Run(cmd.Context(), sources, o)
}

// unfailing drops a progress bar's errors, such as for a log that grows while it is read.
type unfailing struct{ bar *progressbar.ProgressBar }

func (u unfailing) Write(p []byte) (int, error) {
	_ = u.bar.Add(len(p))
	return len(p), nil
}
