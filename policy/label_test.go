package policy_test

import (
	"testing"

	"github.com/mcplimit/mcplimit/policy"
)

func TestIsLabel_PrefixAndSixteenHexDigits(t *testing.T) {
	for text, expected := range map[string]bool{
		"id-0123456789abcdef":    true,
		"key-0123456789abcdef":   true,
		"ip-0123456789abcdef":    true,
		"":                       false,
		"0123456789abcdef":       false,
		"user-0123456789abcdef":  false,
		"a key-0123456789abcdef": false,
		"key-0123456789abcde":    false,
		"key-0123456789abcdef0":  false,
		"key-0123456789ABCDEF":   false,
		"key-01234567*9abcdef":   false,
	} {
		if got := policy.IsLabel(text); got != expected {
			t.Errorf("IsLabel(%q) = %v, expected %v", text, got, expected)
		}
	}
}
