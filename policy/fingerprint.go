package policy

import (
	"encoding/binary"
	"hash/fnv"
	"slices"

	"github.com/tidwall/gjson"
)

// fingerprint hashes the content of node, independent of key order and number format. It excludes the top-level
// keys in skip.
func fingerprint(node gjson.Result, skip ...string) uint32 {
	hash := fnv.New32a()
	if node.Type != gjson.JSON {
		_, _ = hash.Write([]byte(node.String()))
		return hash.Sum32()
	}
	var sum uint32
	for key, value := range node.All() {
		if !slices.Contains(skip, key.Str) {
			member := binary.LittleEndian.AppendUint32(nil, fingerprint(value))
			hash.Reset()
			_, _ = hash.Write(append(member, key.String()+"."...))
			sum += hash.Sum32() // addition is commutative
		}
	}
	return sum
}
