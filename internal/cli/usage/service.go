package usage

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/internal/rls"
	"github.com/mcplimit/mcplimit/policy"
)

// Service is the HTTP port of a rate limit service.
type Service struct{ url *url.URL }

// ParseService reads a URL, or HOST:PORT for plain HTTP.
func ParseService(text string) (Service, error) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	base, err := url.Parse(text)
	if err != nil || base.Hostname() == "" || base.Scheme != "http" && base.Scheme != "https" {
		return Service{}, errors.New("expected the service's HTTP port, such as http://127.0.0.1:8080")
	}
	base.Path = strings.TrimSuffix(base.Path, "/json")
	return Service{base.JoinPath("json")}, nil
}

// readCounts returns the service's count and window end for each of buckets. It adds nothing to them.
func (s Service) readCounts(global *policy.Global, buckets []Bucket, now time.Time) ([]counters.Charge, error) {
	// A fetch of 0 units needs no lease, so the client needs no store.
	client := rls.NewClient(global, nil, func() {})
	ticket := &rls.Ticket{OnReady: func() {}}
	charges := make([]counters.Charge, len(buckets))
	for i, b := range buckets {
		charges[i].Key = ratelimit.KeyOf(b.counter.Hash)
		client.Fetch(ticket, &charges[i], b.Spec)
	}
	var callouts []*rls.Callout
	at := counters.Time(now.UnixNano())
	client.Flush(at, func(callout *rls.Callout) bool {
		callouts = append(callouts, callout)
		return true
	})
	for _, callout := range callouts {
		body, err := s.post(callout.Body())
		if err != nil {
			return nil, err
		}
		client.Deliver(callout, http.StatusOK, body, at)
	}
	if errors.Is(ticket.Err, rls.ErrUnavailable) {
		return nil, fmt.Errorf("%s returned no counts for the domain %q; is it the rate limit service, with the "+
			"config of `mcplimit generate ratelimit`?", s.url.Redacted(), global.Domain)
	}
	return charges, ticket.Err
}

func (s Service) post(request []byte) ([]byte, error) {
	const maxResponseSize = 1 << 20
	client := http.Client{Timeout: 10 * time.Second}
	response, err := client.Post(s.url.String(), "application/json", bytes.NewReader(request))
	if err != nil {
		return nil, fmt.Errorf("cannot query the rate limit service: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf(
			"%s responded with status %d; is it the rate limit service's HTTP port, and is Redis up?",
			s.url.Redacted(), response.StatusCode)
	}
	return io.ReadAll(io.LimitReader(response.Body, maxResponseSize))
}
