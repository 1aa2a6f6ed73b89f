package optimiser

import (
	"fmt"
	"regexp"

	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
)

// A role is what the optimiser knows about a function that is called. Most functions have none.
type role byte

const (
	// alwaysUnwinds marks a function that panics or grows the stack. Its caller never continues after the call.
	alwaysUnwinds role = iota + 1
	// rarelyCalled marks a function that serves only a garbage collection, a slice that grows, or an error.
	rarelyCalled
	// runsDefers marks the function at whose call the runtime resumes the caller after a recovered panic.
	runsDefers
)

var namesByRole = map[role]*regexp.Regexp{
	alwaysUnwinds: regexp.MustCompile(`^runtime\.(goPanic\w+|gopanic|throw|sigpanic|morestack|morestack_noctxt|` +
		`panic(divide|shift|dottype.|rangestate|unsafe\w+))$`),
	rarelyCalled: regexp.MustCompile(`^(runtime\.(gcWriteBarrier\d|wbMove|wbZero|growslice)|fmt\..*)$`),
	runsDefers:   regexp.MustCompile(`^runtime\.deferreturn$`),
}

// findRoles returns the roles by function index. Every Go program has a function of each role.
func findRoles(m *wasm.Module) (map[int]role, error) {
	roles := map[int]role{}
	for role, names := range namesByRole {
		before := len(roles)
		for i, f := range m.Functions {
			if names.MatchString(f.Name) {
				roles[len(m.Imports)+i] = role
			}
		}
		if len(roles) == before {
			return nil, fmt.Errorf("the module has no function whose name matches %s", names)
		}
	}
	return roles, nil
}
