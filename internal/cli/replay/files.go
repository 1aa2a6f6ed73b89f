package replay

import (
	"io"
	"os"
	"slices"

	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/input"
	"github.com/mcplimit/mcplimit/internal/cli/output"
)

// ReplayFiles replays the named logs against a policy. It shows its progress on stderr if that is a terminal, and
// ignores options.Progress.
func ReplayFiles(files *input.Reader, logs []string, p Policy, options Options, stderr io.Writer) (*Report, error) {
	bar := output.NewProgressBar(stderr)
	defer bar.Clear()
	options.Progress = func(done, total int) { bar.Update("Replaying", int64(done), int64(total)) }
	traffic := NewTraffic()
	defer traffic.Close()
	if err := addLogs(files, traffic, logs, bar); err != nil {
		return nil, err
	}
	return traffic.Replay(p, options)
}

// LoadPolicy loads a POLICY argument, with the value of its secret.
func LoadPolicy(files *input.Reader, arg string) (*Policy, error) {
	source, err := files.LoadPolicy(arg)
	if err != nil {
		return nil, err
	}
	return &Policy{Policy: source.Policy, SecretValue: source.ResolveSecret()}, nil
}

func addLogs(files *input.Reader, traffic *Traffic, logs []string, bar *output.ProgressBar) error {
	size, err := statLogs(logs)
	if err != nil {
		return err
	}
	progress := &progressReader{bar: bar, size: size}
	for _, log := range logs {
		if err := addLog(files, traffic, log, progress); err != nil {
			return err
		}
	}
	return nil
}

// statLogs returns the total size of logs, or 0 if one is a stream. It reports a missing or repeated log
// before any is read.
func statLogs(logs []string) (size int64, _ error) {
	var files []os.FileInfo
	for _, log := range logs {
		if log == "-" {
			continue
		}
		file, err := os.Stat(log)
		switch {
		case err != nil:
			return 0, err
		case slices.ContainsFunc(files, func(other os.FileInfo) bool { return os.SameFile(file, other) }):
			return 0, cmdline.UsageErrorf("%s is given twice, so its requests would count twice", output.Escape(log))
		case file.Mode().IsRegular():
			files = append(files, file)
			size += file.Size()
		}
	}
	if len(files) < len(logs) {
		return 0, nil
	}
	return size, nil
}

func addLog(files *input.Reader, traffic *Traffic, log string, progress *progressReader) error {
	file, err := files.Open(log)
	if err != nil {
		return err
	}
	defer file.Close()
	progress.Reader = file
	return traffic.Add(input.FormatName(log), progress)
}

// progressReader updates bar with the bytes read from all the logs.
type progressReader struct {
	io.Reader
	bar             *output.ProgressBar
	bytesRead, size int64
}

func (w *progressReader) Read(buffer []byte) (int, error) {
	n, err := w.Reader.Read(buffer)
	w.bytesRead += int64(n)
	w.bar.Update("Reading", w.bytesRead, w.size)
	return n, err
}
