package output

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestProgressBar_DrawsOnlyOnTerminalAfterDelay(t *testing.T) {
	var terminal strings.Builder
	file, err := os.Create(filepath.Join(t.TempDir(), "errors"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if NewProgressBar(&terminal).terminal != nil || NewProgressBar(file).terminal != nil {
		t.Error("a bar would be drawn in a file")
	}
	bar := &ProgressBar{terminal: &terminal, nextDraw: time.Now().Add(time.Hour)}
	bar.Update("Reading", 1, 2)
	bar.Clear()
	for _, total := range []int64{6e6, 0} {
		bar.nextDraw = time.Time{}
		bar.Update("Reading", 3e6, total)
	}
	bar.Clear()
	expected := eraseLine + "Reading   [" + strings.Repeat("█", 15) + strings.Repeat(" ", 15) + "]  50%" + eraseLine + "Reading: 3 MB" + eraseLine
	if terminal.String() != expected {
		t.Errorf("got %q, expected %q", terminal.String(), expected)
	}
}
