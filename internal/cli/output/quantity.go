package output

import "fmt"

// FormatCount formats a number with its noun, such as "1 line" or "2 lines".
func FormatCount(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
