package accesslog

import (
	"bufio"
	"cmp"
	"container/heap"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"slices"
	"time"
)

// runSize is how many bytes of records are sorted in memory at a time.
const runSize = 4 << 20

// sorter is a stable external merge sort by time. It writes each runSize bytes of records to a temporary file as one
// sorted run, and forEach merges the runs.
type sorter struct {
	buffer   []byte
	records  []bufferedRecord
	file     *os.File
	fileSize int64
	runs     runHeap
}

type bufferedRecord struct {
	at         time.Duration
	start, end int32
}

func (s *sorter) add(at time.Duration, record []byte) error {
	start := len(s.buffer)
	s.buffer = append(s.buffer, record...)
	s.records = append(s.records, bufferedRecord{at: at, start: int32(start), end: int32(len(s.buffer))})
	if len(s.buffer) < runSize {
		return nil
	}
	return s.writeRun()
}

func (s *sorter) sortBuffer() {
	slices.SortFunc(s.records, func(a, b bufferedRecord) int {
		if a.at != b.at {
			return cmp.Compare(a.at, b.at)
		}
		return cmp.Compare(a.start, b.start)
	})
}

// In the file, a record comes after its time and its length.
const headerSize = 8 + 4

func (s *sorter) writeRun() error {
	if err := s.createFile(); err != nil {
		return err
	}
	s.sortBuffer()
	out := bufio.NewWriterSize(s.file, 64<<10)
	for _, record := range s.records {
		header := binary.LittleEndian.AppendUint64(out.AvailableBuffer(), uint64(record.at))
		_, _ = out.Write(binary.LittleEndian.AppendUint32(header, uint32(record.end-record.start)))
		_, _ = out.Write(s.buffer[record.start:record.end]) // Flush reports an error of either
	}
	if err := out.Flush(); err != nil {
		return wrapDiskError(err)
	}
	size := int64(len(s.buffer) + len(s.records)*headerSize)
	s.runs = append(s.runs, &run{
		at:          s.records[0].at,
		index:       len(s.runs),
		unreadCount: len(s.records),
		section:     io.NewSectionReader(s.file, s.fileSize, size),
	})
	s.fileSize += size
	s.buffer = s.buffer[:0]
	s.records = s.records[:0]
	return nil
}

func (s *sorter) createFile() (err error) {
	if s.file != nil {
		return nil
	}
	s.file, err = os.CreateTemp("", "mcplimit-replay-")
	if err != nil {
		return wrapDiskError(err)
	}
	_ = os.Remove(s.file.Name()) // so that an interrupt leaves nothing; where that fails, close removes it
	return nil
}

func wrapDiskError(err error) error {
	return fmt.Errorf("cannot sort a long log in $TMPDIR: %w", err)
}

func (s *sorter) forEach(visit func(at time.Duration, record []byte)) error {
	if s.file == nil {
		s.sortBuffer()
		for _, record := range s.records {
			visit(record.at, s.buffer[record.start:record.end])
		}
		return nil
	}
	if len(s.records) > 0 {
		if err := s.writeRun(); err != nil {
			return err
		}
	}
	s.buffer = nil
	s.records = nil
	return s.merge(visit)
}

func (s *sorter) merge(visit func(at time.Duration, record []byte)) error {
	heap.Init(&s.runs)
	for len(s.runs) > 0 {
		first := s.runs[0]
		if first.reader != nil {
			visit(first.at, first.record)
		}
		if first.unreadCount == 0 {
			heap.Pop(&s.runs)
			continue
		}
		if err := first.advance(); err != nil {
			return wrapDiskError(err)
		}
		heap.Fix(&s.runs, 0)
	}
	return nil
}

func (s *sorter) close() error {
	if s.file == nil {
		return nil
	}
	defer os.Remove(s.file.Name())
	return s.file.Close()
}

// run is a sorted section of the file. Its reader is allocated only when the merge reaches its first record.
type run struct {
	at          time.Duration // of the current record
	record      []byte
	index       int
	unreadCount int // records that have not been read
	section     *io.SectionReader
	reader      *bufio.Reader
	header      [headerSize]byte
}

func (r *run) advance() error {
	if r.reader == nil {
		r.reader = bufio.NewReaderSize(r.section, 16<<10)
	}
	if _, err := io.ReadFull(r.reader, r.header[:]); err != nil {
		return err
	}
	r.unreadCount--
	r.at = time.Duration(binary.LittleEndian.Uint64(r.header[:]))
	length := int(binary.LittleEndian.Uint32(r.header[8:]))
	r.record = slices.Grow(r.record[:0], length)[:length]
	_, err := io.ReadFull(r.reader, r.record)
	return err
}

// runHeap is a heap with the earliest record first.
type runHeap []*run

func (h runHeap) Len() int      { return len(h) }
func (h runHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *runHeap) Push(r any)   { *h = append(*h, r.(*run)) }

func (h runHeap) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(h[i].at, h[j].at), h[i].index-h[j].index) < 0
}

func (h *runHeap) Pop() any {
	last := len(*h) - 1
	r := (*h)[last]
	*h = slices.Delete(*h, last, last+1)
	return r
}
