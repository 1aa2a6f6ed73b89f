package usage

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/internal/cli/accesslog"
	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/curl"
	"github.com/mcplimit/mcplimit/internal/cli/explain"
	"github.com/mcplimit/mcplimit/internal/cli/input"
	"github.com/mcplimit/mcplimit/internal/cli/loggedcall"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// Flags are the flags of `mcplimit usage`.
type Flags struct {
	Service string // the URL of the rate limit service
	Labels  []string
	Tier    string
	Request curl.Flags
	// HasCredentials and HasAddress are true if the flags of Request that give those were set.
	HasCredentials, HasAddress bool
}

// Run reads the counters of the caller that the flags describe. policyArg is a POLICY argument.
func (f *Flags) Run(files *input.Reader, policyArg, url string) (*Status, error) {
	if f.Service == "" {
		return nil, cmdline.UsageErrorf(
			"--ratelimit is missing; it is the URL of the rate limit service's HTTP port")
	}
	service, err := ParseService(f.Service)
	if err != nil {
		return nil, cmdline.UsageErrorf("--ratelimit: %v", err)
	}
	source, err := files.LoadPolicy(policyArg)
	if err != nil {
		return nil, err
	}
	p := source.Policy
	switch {
	case !slices.ContainsFunc(p.Buckets, (*policy.Bucket).IsGlobal):
		return nil, errors.New("the policy has no global bucket; a local bucket's status is in the access log's " +
			"`remaining`, and at a usage endpoint")
	case source.ResolveSecret() == "":
		return nil, fmt.Errorf("$%s is not set; the proxies' secret is needed to find a counter", p.Secret.Env)
	}
	query, err := f.buildQuery(files, p, url)
	if err != nil {
		return nil, err
	}
	environment := explain.Environment{Now: time.Now(), Secret: source.ResolveSecret()}
	status, err := Read(p, environment, query, service)
	switch {
	case errors.Is(err, ErrNoEndpoint):
		return nil, cmdline.UsageErrorf(
			"no endpoint matches the URL, which is /mcp by default; give one that the caller uses")
	case err == nil && len(status.Buckets) == 0:
		return nil, cmdline.UsageErrorf("no counter can be read: %s", formatUnreadBucket(status.Unread[0]))
	}
	return status, err
}

func (f *Flags) buildQuery(files *input.Reader, p *policy.Policy, url string) (q Query, err error) {
	if len(f.Labels) > 0 && f.HasCredentials {
		return q, cmdline.UsageErrorf("give the caller by --label or by what it sends, not both")
	}
	q.Request, err = f.Request.BuildExample(files, p, url)
	if err != nil {
		return q, err
	}
	if f.HasAddress {
		q.Address = f.Request.Address()
	}
	q.Tier = f.Tier
	if q.Tier != "" && !slices.ContainsFunc(p.Tiers, func(t *policy.Tier) bool { return t.Name == q.Tier }) {
		return q, cmdline.UsageErrorf("--tier: the policy has no tier %q", q.Tier)
	}
	q.Labels, err = parseLabels(p, f.Labels)
	return q, err
}

// parseLabels also accepts a label with its access log key, such as org_label=id-….
func parseLabels(p *policy.Policy, flags []string) (map[*policy.Identity]classify.Label, error) {
	labels := map[*policy.Identity]classify.Label{}
	for _, flag := range flags {
		name, text, named := strings.Cut(flag, "=")
		if !named {
			name, text = findDefaultIdentity(p), flag
		}
		label, valid := loggedcall.ParseLabel(text)
		suffix := accesslog.FormatIdentityKey("", telemetry.IdentityLabels)
		identity := cmp.Or(p.Identity(name), p.Identity(strings.TrimSuffix(name, suffix)))
		_, repeated := labels[identity]
		switch {
		case !valid:
			// The error omits the text, since it may be a credential.
			return nil, cmdline.UsageErrorf(
				"--label: expected a label from the access log, such as id-5f0c2a9be17d4c83")
		case identity == nil:
			return nil, cmdline.UsageErrorf("--label: the policy has no identity %q", name)
		case repeated:
			return nil, cmdline.UsageErrorf(
				"--label: %s has two labels; write IDENTITY=LABEL for each", identity.Name)
		}
		labels[identity] = label
	}
	return labels, nil
}

// findDefaultIdentity returns the only identity that the global buckets count by, or else policy.Caller.
func findDefaultIdentity(p *policy.Policy) string {
	counted := map[string]bool{}
	for _, b := range p.Buckets {
		for _, subject := range b.Per {
			if b.IsGlobal() && subject.Identity != nil {
				counted[subject.Identity.Name] = true
			}
		}
	}
	if names := slices.Collect(maps.Keys(counted)); len(names) == 1 {
		return names[0]
	}
	return policy.Caller
}
