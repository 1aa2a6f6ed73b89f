package accesslog

import (
	"fmt"
	"io"
	"strings"
	"time"
)

// Log holds the requests of any number of files. It must be closed.
type Log struct {
	Lines LineCounts
	// Proxies names each proxy that has logged a request, by its file or its container.
	Proxies []string
	// OnEntry, if it is not nil, is called with each request as it is added.
	OnEntry func(*Entry)

	proxyIndex map[proxyID]int
	// fileByFirstLine maps the line of each file's first request to the file's name.
	fileByFirstLine map[string]string
	parser          parser
	sorter          sorter
	record          []byte // scratch space
}

// LineCounts counts the lines that have been read, by kind.
type LineCounts struct {
	Read     int `json:"read"`
	Requests int `json:"-"`
	// Other counts the lines with no verdict, and AuthDenied those of them with status 401 or 403.
	Other      int `json:"other"`
	AuthDenied int `json:"-"`
	// Corrupt counts the lines that have a verdict, but truncated or malformed fields.
	Corrupt int `json:"damaged"`
	// WithoutEndpoint counts the corrupt lines that have a caller but no endpoint, as the first version wrote.
	WithoutEndpoint int `json:"-"`
	// WithoutTime counts the lines that have a verdict but no time.
	WithoutTime int `json:"without_time"`
}

// Add reads a file, which may be compressed with gzip. Files whose names differ only in a rotation suffix belong to one
// proxy.
func (l *Log) Add(name string, file io.Reader) error {
	proxy := trimRotationSuffix(name)
	before := l.Lines.Requests
	return forEachLine(file, func(line string) error {
		isFirstRequest := l.Lines.Requests == before
		if err := l.addLine(proxy, line); err != nil {
			return err
		}
		if isFirstRequest && l.Lines.Requests > before {
			return l.rejectDuplicateFile(name, line)
		}
		return nil
	})
}

// rejectDuplicateFile returns an error if an earlier file's first request has the same line, as with access.log and
// access.log.gz.
func (l *Log) rejectDuplicateFile(name, line string) error {
	// Without the filter's timestamp, which is in microseconds, two requests may have the same line.
	if l.parser.at == "" {
		return nil
	}
	if other, seen := l.fileByFirstLine[line]; seen {
		return fmt.Errorf("it begins with the same request as %s, so requests would count twice", other)
	}
	if l.fileByFirstLine == nil {
		l.fileByFirstLine = map[string]string{}
	}
	l.fileByFirstLine[strings.Clone(line)] = name
	return nil
}

func (l *Log) addLine(file, line string) error {
	l.Lines.Read++
	proxy, line := cutPrefixes(file, strings.TrimPrefix(line, "\uFEFF"))
	entry := &l.parser.Entry
	switch l.parser.parse(line) {
	case otherLine:
		l.Lines.Other++
		if entry.Status == "401" || entry.Status == "403" {
			l.Lines.AuthDenied++
		}
	case corruptLine:
		l.Lines.Corrupt++
	case noEndpointLine:
		l.Lines.Corrupt++
		l.Lines.WithoutEndpoint++
	case noTimeLine:
		l.Lines.WithoutTime++
	case requestLine:
		l.Lines.Requests++
		entry.Proxy = l.getProxyIndex(proxy)
		if l.OnEntry != nil {
			l.OnEntry(entry)
		}
		l.record = entry.encode(l.record[:0])
		return l.sorter.add(entry.At, l.record)
	}
	return nil
}

func (l *Log) getProxyIndex(proxy proxyID) int {
	index, known := l.proxyIndex[proxy]
	if known {
		return index
	}
	if l.proxyIndex == nil {
		l.proxyIndex = map[proxyID]int{}
	}
	proxy.container = strings.Clone(proxy.container)
	l.proxyIndex[proxy] = len(l.Proxies)
	l.Proxies = append(l.Proxies, proxy.String())
	return len(l.Proxies) - 1
}

// ForEach visits the requests in order of At, and in line order where At is equal. Add must not be called afterwards.
func (l *Log) ForEach(visit func(*Entry)) error {
	var entry Entry
	return l.sorter.forEach(func(at time.Duration, record []byte) {
		entry.decode(at, record)
		visit(&entry)
	})
}

// Close removes the temporary file, if there is one.
func (l *Log) Close() error { return l.sorter.close() }
