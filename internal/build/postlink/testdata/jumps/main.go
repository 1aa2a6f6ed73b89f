// Command jumps leaves and re-enters functions in every way that Go's runtime has, and prints what it computes.
package main

import (
	"fmt"
	"regexp"
	"runtime"
	"sort"
	"strings"
)

// tangle has a loop with two entries, and is resumed within it.
func tangle(n int) (sum int) {
	if n%2 == 0 {
		goto second
	}
first:
	sum += n
	runtime.Gosched()
second:
	for i := range n % 5 {
		for j := range i {
			if sum += deep(j * n); sum%7 == 0 {
				break
			}
		}
	}
	if n--; n > 0 {
		goto first
	}
	return sum
}

// deep makes the stack grow, which unwinds and resumes every caller.
func deep(n int) int {
	var frame [64]int
	if frame[n%64] = n; n == 0 {
		return 1
	}
	return deep(n-1) + frame[n*7%64]
}

func recovered(fail func()) (value any) {
	defer func() { value = recover() }()
	fail()
	return nil
}

// recoveredInALoop has defers of the kind that the compiler cannot open-code.
func recoveredInALoop(fail func()) (text string) {
	for i := range 3 {
		defer func() { text += fmt.Sprint(i, recover()) }()
	}
	fail()
	return "not reached"
}

func main() {
	results := make(chan int)
	for n := range 6 {
		go func() { results <- tangle(40 + n) }()
	}
	var sums []int
	for range 6 {
		sums = append(sums, <-results)
		runtime.GC()
	}
	sort.Ints(sums)
	fmt.Println(sums)

	var absent *int
	var anything any = "text"
	zero := len(sums) - 6
	for _, fail := range []func(){
		func() { fmt.Println(*absent) },
		func() { fmt.Println(sums[6+zero]) },
		func() { fmt.Println(sums[:99+zero]) },
		func() { fmt.Println(1 / zero) },
		func() { fmt.Println(anything.(int)) },
		func() { panic(deep(500)) },
	} {
		fmt.Println(recovered(fail), recoveredInALoop(fail))
	}

	words := map[string]int{}
	for i := range 50_000 {
		words[strings.Repeat("ab", i%50)+fmt.Sprint(i%997)]++
	}
	matches, pattern := 0, regexp.MustCompile(`^(ab){3,7}\d*7$`)
	for word, count := range words {
		if pattern.MatchString(word) {
			matches += count
		}
	}
	fmt.Println(len(words), matches)
}
