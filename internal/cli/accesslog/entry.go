// Package accesslog reads the access logs of proxies that run the filter, and returns their requests in the order in
// which they were counted.
//
// A proxy writes a line when its request ends, so a long stream's line comes hours after it was counted, and
// tools such as kubectl print one proxy after another. The requests are therefore sorted, in a temporary file
// once they are many, so that memory does not grow with the log.
package accesslog

import (
	"encoding/binary"
	"strings"
	"time"
	"unsafe"

	"github.com/mcplimit/mcplimit/internal/telemetry"
)

// Entry is one parsed request. Each string is as the filter logged it, or empty if the field is absent. The strings
// alias a buffer that the next entry overwrites, so a callback must clone any that it keeps.
type Entry struct {
	// At is when the request was counted, and EndTime when it ended, both since 1970. EndTime is 0 if the line has no
	// duration.
	At, EndTime time.Duration
	// Proxy is an index in Log.Proxies.
	Proxy int

	// The filter's fields.
	Verdict                     telemetry.Verdict
	Cause, Bucket               string
	Class, Method, Tool, Prompt string
	Caller, Tier, Override      string
	Endpoint, Site              string
	Message, Verbs, Unverified  string
	Costs, Batch, Messages      string
	Preflight                   string
	Charges, Awaiting, Unread   string
	// Identities are the fields whose keys begin with an identity's name.
	Identities []IdentityAttribute

	// Envoy's fields. Client has no port.
	Client, Verb, Status, Flags string
}

// IdentityAttribute is a field such as org_label.
type IdentityAttribute struct {
	Identity string
	Field    telemetry.IdentityField
	Text     string
}

// FormatIdentityKey returns the key of one of an identity's fields, such as org_label.
func FormatIdentityKey(identity string, field telemetry.IdentityField) string {
	return identity + "_" + string(field)
}

// FindAttribute returns the text of one of an identity's fields, or "" if the line lacks it.
func (e *Entry) FindAttribute(identity string, kind telemetry.IdentityField) string {
	for i := range e.Identities {
		if attribute := &e.Identities[i]; attribute.Field == kind && attribute.Identity == identity {
			return attribute.Text
		}
	}
	return ""
}

// IsClientDisconnect reports whether Flags says that the client closed its connection or reset its stream. Flags is
// a comma-separated list, of short names from %RESPONSE_FLAGS% or of long ones from %RESPONSE_FLAGS_LONG%.
func (e *Entry) IsClientDisconnect() bool {
	for flag := range strings.SplitSeq(e.Flags, ",") {
		switch flag {
		case "DC", "DownstreamConnectionTermination", "DR", "DownstreamRemoteReset":
			return true
		}
	}
	return false
}

func (e *Entry) reset() { *e = Entry{Identities: e.Identities[:0]} }

func (e *Entry) listStringFields() [26]*string {
	return [...]*string{
		(*string)(&e.Verdict), &e.Cause, &e.Bucket, &e.Class, &e.Method, &e.Tool, &e.Prompt, &e.Caller, &e.Tier,
		&e.Override, &e.Endpoint, &e.Site, &e.Message, &e.Verbs, &e.Unverified, &e.Costs, &e.Batch, &e.Messages,
		&e.Preflight, &e.Charges, &e.Awaiting, &e.Unread, &e.Client, &e.Verb, &e.Status, &e.Flags,
	}
}

// encode appends the entry to record, except for At, which the sorter stores.
func (e *Entry) encode(record []byte) []byte {
	record = binary.AppendUvarint(record, uint64(e.EndTime))
	record = binary.AppendUvarint(record, uint64(e.Proxy))
	for _, text := range e.listStringFields() {
		record = appendString(record, *text)
	}
	for _, attribute := range e.Identities {
		record = appendString(record, attribute.Identity)
		record = appendString(record, string(attribute.Field))
		record = appendString(record, attribute.Text)
	}
	return record
}

func appendString(record []byte, text string) []byte {
	if text == "" { // the common case
		return append(record, 0)
	}
	return append(binary.AppendUvarint(record, uint64(len(text))), text...)
}

func (e *Entry) decode(at time.Duration, record []byte) {
	d := decoder{record: record}
	e.At = at
	e.EndTime = time.Duration(d.readUvarint())
	e.Proxy = int(d.readUvarint())
	for _, text := range e.listStringFields() {
		*text = d.readString()
	}
	e.Identities = e.Identities[:0]
	for d.offset < len(record) {
		e.Identities = append(e.Identities, IdentityAttribute{
			Identity: d.readString(), Field: telemetry.IdentityField(d.readString()), Text: d.readString(),
		})
	}
}

type decoder struct {
	record []byte
	offset int
}

func (d *decoder) readUvarint() uint64 {
	number, size := binary.Uvarint(d.record[d.offset:])
	d.offset += size
	return number
}

func (d *decoder) readString() string {
	length := int(d.record[d.offset])
	if length < 0x80 { // nearly every length takes one byte
		d.offset++
	} else {
		length = int(d.readUvarint())
	}
	d.offset += length
	return viewAsString(d.record[d.offset-length : d.offset])
}

// viewAsString returns a string that aliases bytes. A copy of each line would evict the counters from the CPU cache.
func viewAsString(bytes []byte) string { return unsafe.String(unsafe.SliceData(bytes), len(bytes)) }
