package wasm

// Encode returns the module's binary, with the changes that were made to its functions and exports.
func (m *Module) Encode() []byte {
	data := []byte(preamble)
	for _, s := range m.sections {
		switch {
		case s.id == functionSection:
			s.content = appendList(nil, m.Functions, appendType)
		case s.id == exportSection:
			s.content = appendList(nil, m.Exports, appendExport)
		case s.id == codeSection:
			// An engine heeds hints only if they come before the code.
			data = m.appendHintSection(data)
			s.content = appendList(nil, m.Functions, appendBody)
		case s.name == nameSection:
			s.content = m.encodeNames()
		}
		data = appendSection(data, s)
	}
	return data
}

func appendSection(data []byte, s section) []byte {
	var content []byte
	if s.id == customSection {
		content = appendSized(nil, []byte(s.name))
	}
	return appendSized(append(data, s.id), append(content, s.content...))
}

func appendType(data []byte, f Function) []byte { return appendUnsigned(data, f.Type) }

func appendBody(data []byte, f Function) []byte { return appendSized(data, f.Body) }

func appendExport(data []byte, e Export) []byte {
	data = appendSized(data, []byte(e.Name))
	return appendUnsigned(append(data, e.Kind), e.Index)
}

func (m *Module) encodeNames() []byte {
	names := appendUnsigned(nil, len(m.Functions))
	for i, f := range m.Functions {
		names = appendUnsigned(names, len(m.Imports)+i)
		names = appendSized(names, []byte(f.Name))
	}
	return appendSized([]byte{functionNamesSubsection}, names)
}

func (m *Module) appendHintSection(data []byte) []byte {
	var entries []byte
	count := 0
	for i, f := range m.Functions {
		if len(f.Hints) > 0 {
			entries = appendUnsigned(entries, len(m.Imports)+i)
			entries = appendList(entries, f.Hints, appendHint)
			count++
		}
	}
	if count == 0 {
		return data
	}
	content := append(appendUnsigned(nil, count), entries...)
	return appendSection(data, section{id: customSection, name: hintSection, content: content})
}

func appendHint(data []byte, h Hint) []byte {
	var taken byte
	if h.Taken {
		taken = 1
	}
	return appendSized(appendUnsigned(data, h.Offset), []byte{taken})
}
