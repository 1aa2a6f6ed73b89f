package policytest

import (
	"encoding/json"
	"errors"
	"maps"

	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
	"github.com/mcplimit/mcplimit/internal/lint"
	"github.com/mcplimit/mcplimit/policy"
)

// settings is a policy's decoded JSON, before it is merged with its preset.
type settings = map[string]any

func (r *reader) loadInitialPolicy(source *policyfile.Source) error {
	if err := json.Unmarshal(source.JSON, &r.settings); err != nil {
		return err
	}
	err := r.load()
	r.initialPolicy = r.policy
	return err
}

// load overrides two settings that affect no verdict. access_log is all, because verdicts are read from the access log.
// hold_headers is true, so that no rejection is delayed and only the file's steps advance the clock.
func (r *reader) load() error {
	document, err := json.Marshal(applyMergePatch(r.settings, settings{"access_log": "all", "hold_headers": true}))
	if err != nil {
		return err
	}
	loaded, err := policy.Load(document)
	if err != nil {
		return err
	}
	if loaded.Stage == policy.StageBeforeAuth {
		return errors.New("a policy with `stage: before_auth` admits nothing by itself; test it without that line")
	}
	r.policy = loaded
	return nil
}

func (r *reader) readReload(reload value) {
	r.settings = applyMergePatch(r.settings, reload.readObject())
	if err := r.load(); err != nil {
		reload.failf("%v", err)
	}
	next := r.policy
	if err := r.lintPolicy(); err != nil {
		reload.failf("%v", err)
	}
	if next.Secret.Env != r.initialPolicy.Secret.Env || getGlobalCluster(next) != getGlobalCluster(r.initialPolicy) {
		reload.failf("a change of secret.env or global.cluster needs a restart of the proxy")
	}
	r.steps = append(r.steps, func(run *runner) error {
		if err := run.proxy.ReloadPolicy(next); err != nil {
			return reload.errorf("%v", err)
		}
		return nil
	})
}

// lintPolicy returns the first lint error in the current policy, as loading it from a file would.
func (r *reader) lintPolicy() error {
	result, err := lint.Check(lint.Input{Policy: r.policy, JSON: mustMarshalJSON(r.settings)})
	if d := result.FirstError(); d != nil {
		return errors.New(d.String())
	}
	return err
}

func getGlobalCluster(p *policy.Policy) string {
	if p.Global == nil {
		return ""
	}
	return p.Global.Cluster
}

// applyMergePatch returns a copy with a JSON Merge Patch applied: maps merge, null deletes, and anything else replaces.
func applyMergePatch(original, patch settings) settings {
	result := settings{}
	maps.Copy(result, original)
	for key, change := range patch {
		switch change := change.(type) {
		case nil:
			delete(result, key)
		case settings:
			inner, _ := result[key].(settings)
			result[key] = applyMergePatch(inner, change)
		default:
			result[key] = change
		}
	}
	return result
}
