package jsonrpc

import (
	"strings"
)

// Projection names the members of an object that a Scanner must keep, however long the object is. All its
// other members are dropped, so the pruned JSON stays small even if the object has a million of them.
type Projection struct {
	key     key
	members []*Projection
	keys    *keyFinder // of the members; nil while there are none
	// initials has the bit of initialBit for the first byte of each member's key.
	initials uint32
}

// initialBit is the same for both cases of a letter.
func initialBit(b byte) uint32 { return 1 << (b % 32) }

// NewProjection returns the projection of a message that keeps only what the methods of Message read.
func NewProjection() *Projection {
	p := &Projection{}
	for _, k := range messageKeys {
		p.Add(k.exact)
	}
	p.Add("result")
	p.Add("error")
	for _, k := range paramsKeys {
		p.Add("params", k.exact)
	}
	for _, name := range []string{taskKey, taskIDKey, requestIDKey} {
		p.Add("params", name)
	}
	return p
}

// Add includes the value at the path of names, and returns the projection of that value.
func (p *Projection) Add(names ...string) *Projection {
	for _, name := range names {
		k := newKey(name)
		member := p.findMember(k)
		if member == nil {
			member = p.addMember(k)
		}
		p = member
	}
	return p
}

func (p *Projection) addMember(k key) *Projection {
	if p.keys == nil {
		p.keys = newKeyFinder()
	}
	p.keys.addKey(len(p.members), strings.ToLower(k.loose))
	p.initials |= initialBit((k.loose + `"`)[0])
	member := &Projection{key: k}
	p.members = append(p.members, member)
	return member
}

func (p *Projection) findMember(k key) *Projection {
	for _, member := range p.members {
		if k.looselyEquals(&member.key) {
			return member
		}
	}
	return nil
}

// level is an open object of which only the projected members are kept.
type level struct {
	projection *Projection
	depth      int64
	// memberStart is where the latest member's key starts in the pruned JSON, or 0 before the first.
	memberStart int
	// member is the projection of that member, or nil if it is to be dropped. It is valid once keyRead is true.
	member  *Projection
	keyRead bool
	// dropped is how many members in a row have been dropped one by one.
	dropped int
}

// unreadableMember keeps a member whose key some server might treat as any other, so that it is rejected later.
var unreadableMember = &Projection{}

// SetProjection makes the scanner keep the members in projection, until Reset. Call it before the first Write.
func (s *Scanner) SetProjection(projection *Projection) { s.projection = projection }

// maxProjectedLength returns the length above which the value or key that starts with b is omitted.
func (s *Scanner) maxProjectedLength(b byte) int {
	for len(s.levels) > 0 && s.levels[len(s.levels)-1].depth >= s.depth {
		s.levels = s.levels[:len(s.levels)-1]
	}
	switch {
	case len(s.levels) > 0:
	case b == '"':
		return MaxString
	case b == '{' && s.depth == s.messageDepth():
		return s.openLevel(s.projection)
	default:
		return s.maxContainerLength(b)
	}
	object := &s.levels[len(s.levels)-1]
	member := s.currentMember(object)
	switch {
	case b == '"' && s.pruned[len(s.pruned)-2] != ':':
		s.beginMember(object)
		return MaxString
	case member == nil:
		return 0
	case b == '"':
		return MaxString
	case b == '{' && len(member.members) > 0:
		return s.openLevel(member)
	default:
		return maxKeptContainer
	}
}

func (s *Scanner) openLevel(projection *Projection) (maxLength int) {
	s.levels = append(s.levels, level{projection: projection, depth: s.depth, keyRead: true})
	return neverOmitted
}

// currentMember returns the projection of the object's latest member, whose key has ended.
func (s *Scanner) currentMember(object *level) *Projection {
	if object.keyRead {
		return object.member
	}
	object.keyRead = true
	object.member = object.projection.findMemberAt(s.prunedText()[object.memberStart:])
	return object.member
}

// findMemberAt returns the member whose quoted key is a prefix of json, or nil. The first byte rules out most keys.
func (p *Projection) findMemberAt(json string) *Projection {
	if isLiteralByte(json[1]) && p.initials&initialBit(json[1]) == 0 {
		return nil
	}
	quoted, _ := cutItem(json)
	k, err := readKey(quoted)
	if err != nil {
		return unreadableMember
	}
	return p.findMember(k)
}

// beginMember records the start of a key, and drops the previous member unless that is in the projection.
func (s *Scanner) beginMember(object *level) {
	if object.memberStart != 0 && object.member == nil {
		s.pruned = append(s.pruned[:object.memberStart], '"')
		object.dropped++
	} else {
		object.dropped = 0
	}
	if object.dropped >= minDroppedRun {
		s.phase = dropping
	}
	object.memberStart = len(s.pruned) - 1
	object.keyRead = false
}
