package output

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"
)

// ProgressBar draws on one line of a terminal, starting after initialDelay.
type ProgressBar struct {
	terminal io.Writer // nil if the output is not a terminal
	nextDraw time.Time
	drawn    bool
}

const (
	initialDelay   = 500 * time.Millisecond
	redrawInterval = 100 * time.Millisecond
	eraseLine      = "\r\x1b[K"
)

// NewProgressBar returns a bar that draws only if w is a terminal.
func NewProgressBar(w io.Writer) *ProgressBar {
	bar := &ProgressBar{nextDraw: time.Now().Add(initialDelay)}
	if file, isFile := w.(*os.File); isFile {
		if info, err := file.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
			bar.terminal = file
		}
	}
	return bar
}

// Update draws done out of total. total is 0 for a byte stream of unknown length.
func (b *ProgressBar) Update(label string, done, total int64) {
	if b.terminal == nil || time.Now().Before(b.nextDraw) {
		return
	}
	b.nextDraw = time.Now().Add(redrawInterval)
	b.drawn = true
	if total == 0 {
		fmt.Fprintf(b.terminal, "%s%s: %d MB", eraseLine, label, done/1e6)
		return
	}
	const width = 30
	done = min(done, total) // a live log grows while it is read
	filled := strings.Repeat("█", int(done*width/total))
	fmt.Fprintf(b.terminal, "%s%-9s [%-*s] %3d%%", eraseLine, label, width, filled, done*100/total)
}

// Clear erases the bar, if it was drawn.
func (b *ProgressBar) Clear() {
	if b.drawn {
		fmt.Fprint(b.terminal, eraseLine)
	}
}
