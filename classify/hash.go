package classify

import (
	"encoding/binary"
	"encoding/hex"

	"github.com/dchest/siphash"

	"github.com/mcplimit/mcplimit/policy"
)

// Label is a pseudonym for a caller. The zero Label identifies no caller.
type Label struct {
	// Prefix is the prefix of the label's text, which tells the kind of value.
	Prefix policy.LabelPrefix
	// Hash is the keyed hash of the value.
	Hash uint64
}

// Append appends the label as text, such as key-0123456789abcdef.
func (l Label) Append(dst []byte) []byte {
	var bytes [8]byte
	binary.BigEndian.PutUint64(bytes[:], l.Hash)
	return hex.AppendEncode(append(dst, l.Prefix...), bytes[:])
}

// String returns the label as text, or "" for the zero Label.
func (l Label) String() string {
	if l.Prefix == "" {
		return ""
	}
	return string(l.Append(nil))
}

// Digest is all that is kept of a value that could be secret.
type Digest struct {
	// Local is keyed by the proxy's seed, so that counts survive a change of the policy's secret.
	Local [2]uint64
	Label Label
}

// Hasher computes the digests of identity values. It needs SetKeys first, and is not safe for concurrent use.
type Hasher struct {
	seed, secret [2]uint64
	hasSecret    bool
	input        []byte // scratch space
}

// SetKeys sets the hash keys: the seed that the proxy's workers share, and the policy's secret, or "" if it has none.
func (h *Hasher) SetKeys(seed [2]uint64, secret string) {
	h.seed = seed
	h.hasSecret = secret != ""
	h.secret[0], h.secret[1] = siphash.Hash128(0, 0, []byte(secret))
}

// SetKeys sets the keys of the classifier's hashes; see Hasher.SetKeys.
func (c *Classifier) SetKeys(seed [2]uint64, secret string) { c.hasher.SetKeys(seed, secret) }

// appendText appends text after its length, so that no two lists of texts give the same input.
func appendText(input []byte, text string) []byte {
	return append(binary.LittleEndian.AppendUint32(input, uint32(len(text))), text...)
}

// ComputeDigest hashes texts with prefix, so that a credential cannot collide with a verified value of the same text.
func (h *Hasher) ComputeDigest(prefix policy.LabelPrefix, texts []string) Digest {
	h.input = append(h.input[:0], prefix...)
	for _, text := range texts {
		h.input = appendText(h.input, text)
	}
	return h.hashInput(prefix)
}

func (h *Hasher) hashInput(prefix policy.LabelPrefix) (d Digest) {
	d.Local[0], d.Local[1] = siphash.Hash128(h.seed[0], h.seed[1], h.input)
	d.Label = Label{prefix, d.Local[0]}
	if h.hasSecret {
		d.Label.Hash = siphash.Hash(h.secret[0], h.secret[1], h.input)
	}
	return d
}
