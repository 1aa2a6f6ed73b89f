package classify

import "unsafe"

// textBuffer holds copies of strings until it is reset. It reuses its memory, so that a request allocates nothing.
type textBuffer struct {
	texts []string
	bytes []byte
}

func (b *textBuffer) add(text string) {
	start := len(b.bytes)
	b.bytes = append(b.bytes, text...)
	b.texts = append(b.texts, unsafe.String(unsafe.SliceData(b.bytes[start:]), len(text)))
}

// reset frees a buffer above maxRetainedBytes, since a VM pools as many requests as it has ever had open at once.
func (b *textBuffer) reset() {
	const maxRetainedBytes = 512
	if cap(b.bytes) > maxRetainedBytes {
		*b = textBuffer{}
	}
	b.texts = b.texts[:0]
	b.bytes = b.bytes[:0]
}
