// Command bench measures the CPU time that mcplimit adds to each request in a real Envoy, compares it with Envoy's own
// filters doing the same work, and prints Markdown tables. It needs Linux.
//
// It fails when an arm does not enforce its limit or gives a wrong response. A missed target is only marked, since it
// may be measurement noise.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

var (
	runPattern    = flag.String("run", "", "run the cases whose \"Table/case\" matches this `regexp`")
	list          = flag.Bool("list", false, "name the cases instead of running them")
	rounds        = flag.Int("rounds", 9, "rounds that count in a case; on a busy machine up to three times as many are run")
	roundDuration = flag.Duration("round", 80*time.Millisecond, "duration of one arm's round")
	otherModule   = flag.String("other", "", "another build of the module, to time as a further arm; a `file` from the repository's root")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	// Leave half the cores to Envoy, and collect the load generator's garbage rarely.
	runtime.GOMAXPROCS(max(1, runtime.NumCPU()/2))
	debug.SetGCPercent(800)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	pattern, err := regexp.Compile(*runPattern)
	if err != nil {
		return err
	}
	if *rounds < 1 {
		return errors.New("-rounds must be at least 1")
	}
	if *otherModule != "" && !filepath.IsAbs(*otherModule) {
		*otherModule = harness.Path(*otherModule)
	}
	build, err := openOtherBuild(*otherModule)
	if err != nil {
		return err
	}
	if !*list {
		fmt.Printf("Envoy %s on %d cores. Times are in µs. \"%s\" is Envoy's CPU per request, and the other arms show what they add to it:\n"+
			"the median of the %d least noisy rounds of %s, ± half the rounds' interquartile range.\n", harness.NewestEnvoy, runtime.NumCPU(), noFilter, *rounds, *roundDuration)
	}
	var failures []error
	for _, t := range tables {
		all := t.cases
		t.cases = nil
		for _, c := range all {
			switch name := t.title + "/" + c.name; {
			case !pattern.MatchString(name):
			case *list:
				fmt.Println(name)
			default:
				t.cases = append(t.cases, build.addToCase(c.withDefaults()))
			}
		}
		if t.cases != nil {
			failures = append(failures, t.run())
		}
	}
	for _, r := range reports {
		switch {
		case !pattern.MatchString(r.title):
		case *list:
			fmt.Println(r.title)
		default:
			failures = append(failures, r.print())
		}
	}
	return errors.Join(failures...)
}

// reports are the tables that do not time requests.
var reports = []struct {
	title string
	print func() error
}{
	{countsTitle, printCounts},
	{footprintTitle, printFootprint},
	{replayTitle, printReplay},
}

func (t table) run() error {
	if slices.Contains(t.listColumns(), idle) {
		build := harness.NewCommand("go", "-C", "e2e", "build", "-buildmode=c-shared", "-o", idleModule, "./bench/idle")
		build.Env = []string{"GOOS=wasip1", "GOARCH=wasm"}
		if _, err := build.Output(); err != nil {
			return err
		}
	}
	r, err := startTestbed(t)
	if err != nil {
		return fmt.Errorf("%s: %w", t.title, err)
	}
	defer r.stop()
	t.printHeader()
	all := results{}
	var failures []error
	for _, c := range t.cases {
		if all[c.name], err = r.measure(c, *rounds, *roundDuration); err != nil {
			failures = append(failures, fmt.Errorf("%s/%s: %w", t.title, c.name, err))
			continue
		}
		t.printCase(c, all)
	}
	return errors.Join(failures...)
}
