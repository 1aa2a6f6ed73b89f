package harness

import "testing"

// Require returns a function that fails the test if err is not nil, and otherwise returns value.
// It wraps a call with two results: Require(os.Open(path))(t).
func Require[V any](value V, err error) func(testing.TB) V {
	return func(t testing.TB) V {
		t.Helper()
		RequireNoError(t, err)
		return value
	}
}

// RequireNoError ends the test if err is not nil.
func RequireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must panics if err is not nil. It is for code that cannot call t.Fatal: TestMain, and goroutines other than the
// test's.
func Must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}
