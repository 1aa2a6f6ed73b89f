package lint

import (
	"maps"
	"slices"

	"github.com/mcplimit/mcplimit/policy"
)

func (l *linter) checkEndpoints() {
	for _, e := range l.Endpoints {
		path := policy.Path{"endpoints", e.Name}
		l.checkNullKeys(path)
		if len(e.Paths) == 0 && !l.differsFromPreset(path.Key("paths")) {
			l.reportNoEffect(path, "the endpoint has no paths")
		}
		if !e.SpeaksMCP {
			l.reportNoEffect(path.Key("batches"), "only an MCP endpoint reads bodies")
		}
		if e.Require != nil && hasSource(e.Require, policy.SourceIP) {
			l.addNoEffect(path.Key("require"),
				"has no effect, since %q has the source ip, and every request has an address", e.Require.Name)
		}
	}
}

func (l *linter) checkReplies() {
	used := map[string]bool{}
	for _, e := range l.Endpoints {
		for _, first := range []*policy.Reply{e.Reply, e.Unavailable, e.Invalid} {
			for reply := first; reply != nil; reply = reply.Otherwise {
				if !used[reply.Name] && reply.Otherwise == nil {
					l.reportNoEffect(policy.Path{"replies", reply.Name, "otherwise"}, "the reply fits every request")
				}
				used[reply.Name] = true
			}
		}
	}
	replies := l.merged.getMap(policy.Path{"replies"})
	for _, name := range slices.Sorted(maps.Keys(replies)) {
		if path := (policy.Path{"replies", name}); !used[name] && l.merged.get(path.Key("enabled")) != false {
			l.reportNoEffect(path, "no endpoint uses the reply")
		}
	}
}

func (l *linter) checkSettings() {
	if !slices.ContainsFunc(l.Buckets, (*policy.Bucket).IsGlobal) {
		const reason = "no bucket has `scope: global`"
		l.reportNoEffect(policy.Path{"global"}, reason)
		if l.OnFailure == policy.FailLocal {
			l.reportNoEffect(policy.Path{"on_failure"}, reason)
		}
	}
	if !slices.ContainsFunc(l.routedEndpoints, func(e *policy.Endpoint) bool { return e.SpeaksMCP }) {
		for _, key := range []string{"status_tools", "unwrap", "max_body", "body_timeout", "max_unfinished"} {
			l.reportNoEffect(policy.Path{key}, "no MCP endpoint has paths")
		}
	}
	if !l.usesBase() {
		l.reportNoEffect(policy.Path{"base"}, reasonBaseUnused)
	}
	if l.CORS != nil && len(l.CORS.Origins) == 0 {
		l.reportNoEffect(policy.Path{"cors"}, "it lists no origin")
	}
}

// checkNullKeys reports a key with a null value, such as `per:`. Null has an effect only where it
// unsets a value of the preset.
func (l *linter) checkNullKeys(entry policy.Path) {
	keys := l.merged.getMap(entry)
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if keys[key] == nil && !l.presetHas(entry.Key(key)) {
			l.addNoEffect(entry.Key(key), "has no effect, since it has no value")
		}
	}
}
