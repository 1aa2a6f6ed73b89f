package counters

import "time"

// Window is a time interval in which a Fixed or a Monthly table counts.
type Window struct {
	Start, End Time
	number     uint64 // the window's index, counted from 1970
}

// WindowAt returns the window of the given length that contains t.
func WindowAt(t Time, length time.Duration) Window {
	number := t / Time(length)
	return Window{Start: number * Time(length), End: (number + 1) * Time(length), number: uint64(number)}
}

// MonthAt returns the calendar month, in UTC, that contains t.
func MonthAt(t Time) Window {
	year, month, _ := time.Unix(0, int64(t)).UTC().Date()
	start := time.Date(year, month, 1, 0, 0, 0, 0, time.UTC)
	return Window{
		Start:  Time(start.UnixNano()),
		End:    Time(start.AddDate(0, 1, 0).UnixNano()),
		number: uint64((year-1970)*12 + int(month-time.January)),
	}
}

// Length is from 28 to 31 days for a month.
func (w Window) Length() time.Duration { return time.Duration(w.End - w.Start) }
