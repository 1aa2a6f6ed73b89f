package loggedcall

import (
	"encoding/binary"
	"encoding/hex"
	"strings"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/policy"
)

// ParseLabel parses a label as classify.Label.Append writes it.
func ParseLabel(text string) (_ classify.Label, valid bool) {
	var hash [8]byte
	for _, prefix := range [...]policy.LabelPrefix{policy.VerifiedLabel, policy.CredentialLabel, policy.AddressLabel} {
		if digits, found := strings.CutPrefix(text, string(prefix)); found && len(digits) == hex.EncodedLen(len(hash)) {
			_, err := hex.Decode(hash[:], []byte(digits))
			return classify.Label{Prefix: prefix, Hash: binary.BigEndian.Uint64(hash[:])}, err == nil
		}
	}
	return classify.Label{}, false
}

// computeVerifiedLabel returns the label, under secret, of a verified value that is the single string text.
func computeVerifiedLabel(secret, text string) classify.Label {
	var hasher classify.Hasher
	hasher.SetKeys([2]uint64{}, secret)
	return hasher.ComputeDigest(policy.VerifiedLabel, []string{text}).Label
}
