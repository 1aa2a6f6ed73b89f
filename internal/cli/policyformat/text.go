// Package policyformat formats buckets and quotas, as text and as JSON, the same way for every subcommand.
package policyformat

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/mcplimit/mcplimit/policy"
)

// FormatRate formats a quota with its window, such as "120 per 1m".
func FormatRate(b *policy.Bucket, quota policy.Quota) string {
	switch {
	case quota.Unlimited:
		return "unlimited"
	case b.Algorithm == policy.InFlight:
		return fmt.Sprintf("%d at once", quota.Limit)
	}
	return fmt.Sprintf("%d per %s", quota.Limit, formatWindowNotation(b))
}

// FormatQuota formats a limit, with its burst if that differs.
func FormatQuota(q policy.Quota) string {
	switch {
	case q.Unlimited:
		return "unlimited"
	case q.Burst != q.Limit:
		return fmt.Sprintf("%d, burst %d", q.Limit, q.Burst)
	}
	return strconv.Itoa(int(q.Limit))
}

// FormatWindow formats the window of b, or "-" if b renews its permits and so has none.
func FormatWindow(b *policy.Bucket) string {
	if b.RenewsPermits {
		return "-"
	}
	return formatWindowNotation(b)
}

// formatWindowNotation formats the window of b as a policy writes it, such as 1m or 1mo.
func formatWindowNotation(b *policy.Bucket) string {
	if b.Monthly {
		return policy.CalendarMonth
	}
	return policy.FormatDuration(b.Window)
}

// FormatPer formats the fields and identities that select a counter of b.
func FormatPer(b *policy.Bucket) string {
	var names []string
	for _, subject := range b.Per {
		names = append(names, subject.String())
	}
	return cmp.Or(strings.Join(names, ", "), "all together")
}

// FormatFlags formats the options that are set on b as a suffix, such as " (global, shadow)", or returns "".
func FormatFlags(b *policy.Bucket) string {
	var flags []string
	for flag, isSet := range map[string]bool{
		"before auth": b.BeforeAuth, "refunded if verified": b.RefundVerified, "global": b.IsGlobal(),
		"shadow": b.Shadow, "actual cost": b.ActualCost != policy.ActualCostSource{},
		"errors refunded": b.RefundErrors,
	} {
		if isSet {
			flags = append(flags, flag)
		}
	}
	slices.Sort(flags)
	if len(flags) > 0 {
		return " (" + strings.Join(flags, ", ") + ")"
	}
	return ""
}
