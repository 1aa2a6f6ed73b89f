// Package wasm reads and writes the parts of a WebAssembly binary that postlink edits, and keeps the rest as it is.
// It does not validate a module. Bytes that it cannot read give an error.
package wasm

import (
	"bytes"
	"errors"
	"fmt"
)

// A Module is a WebAssembly binary that Go's linker wrote.
type Module struct {
	// GoRelease is the release that compiled the module, such as "go1.2.3". It is empty if the module does not say.
	GoRelease string
	// Imports names the imported functions. They have the first indexes, and Functions have those that follow.
	Imports   []string
	Functions []Function
	Exports   []Export

	sections []section
}

// A Function is one that the module defines.
type Function struct {
	// Name is what a backtrace shows.
	Name string
	// Type is the index of the function's signature.
	Type int
	// Body declares the local variables and holds the instructions.
	Body []byte
	// Hints are written but not read.
	Hints []Hint
}

// A Hint tells the engine which way a conditional branch nearly always goes.
type Hint struct {
	// Offset is the branch's byte offset in the function's body.
	Offset int
	Taken  bool
}

// An Export is a name by which the host finds a function or the memory.
type Export struct {
	Name  string
	Kind  byte
	Index int
}

// FunctionKind marks an import or export that is a function.
const FunctionKind = 0

type section struct {
	id byte
	// name is set for a custom section only.
	name    string
	content []byte
}

const (
	preamble = "\x00asm\x01\x00\x00\x00"

	customSection   = 0
	importSection   = 2
	functionSection = 3
	exportSection   = 7
	codeSection     = 10

	nameSection      = "name"
	producersSection = "producers"
	hintSection      = "metadata.code.branch_hint"

	functionNamesSubsection = 1
)

// Parse reads a module. The result shares memory with data.
func Parse(data []byte) (*Module, error) {
	rest, isWasm := bytes.CutPrefix(data, []byte(preamble))
	if !isWasm {
		return nil, errors.New("the file is not a WebAssembly module")
	}
	m := &Module{}
	for file := (&reader{rest: rest}); len(file.rest) > 0; {
		s := section{id: file.readByte()}
		content := &reader{rest: file.readSized()}
		if s.id == customSection {
			s.name = string(content.readSized())
		}
		s.content = content.rest
		m.sections = append(m.sections, s)
		m.readSection(s, content)
		if file.err != nil {
			return nil, fmt.Errorf("section %d is truncated", s.id)
		}
		if content.err != nil {
			return nil, fmt.Errorf("section %d: %w", s.id, content.err)
		}
	}
	return m, nil
}

func (m *Module) readSection(s section, r *reader) {
	switch {
	case s.id == importSection:
		m.Imports = readList(r, readImport)
	case s.id == functionSection:
		m.Functions = readList(r, func(r *reader) Function { return Function{Type: r.readUnsigned()} })
	case s.id == exportSection:
		m.Exports = readList(r, readExport)
	case s.id == codeSection:
		m.readBodies(r)
	case s.name == nameSection:
		m.readNames(r)
	case s.name == producersSection:
		m.readGoRelease(r)
	}
}

func readImport(r *reader) string {
	r.readSized() // the module that it comes from
	name := string(r.readSized())
	if r.readByte() != FunctionKind {
		r.fail(fmt.Errorf("the import %s is not a function", name))
	}
	r.readUnsigned() // its type
	return name
}

func readExport(r *reader) Export {
	return Export{Name: string(r.readSized()), Kind: r.readByte(), Index: r.readUnsigned()}
}

func (m *Module) readBodies(r *reader) {
	if r.readUnsigned() != len(m.Functions) {
		r.fail(errMalformed)
	}
	for i := range m.Functions {
		m.Functions[i].Body = r.readSized()
	}
}

// readNames keeps the names of the module's own functions, and skips any other kind of name.
func (m *Module) readNames(r *reader) {
	for len(r.rest) > 0 && r.readByte() != functionNamesSubsection {
		r.readSized()
	}
	r.readUnsigned() // the subsection's length
	for count := r.readUnsigned(); count > 0 && r.err == nil; count-- {
		function := m.Function(r.readUnsigned())
		name := string(r.readSized())
		if function != nil {
			function.Name = name
		}
	}
}

// readGoRelease reads fields such as "language", each of which lists names with their versions.
func (m *Module) readGoRelease(r *reader) {
	for fields := r.readUnsigned(); fields > 0 && r.err == nil; fields-- {
		field := string(r.readSized())
		for count := r.readUnsigned(); count > 0 && r.err == nil; count-- {
			name := string(r.readSized())
			version := string(r.readSized())
			if field == "language" && name == "Go" {
				m.GoRelease = version
			}
		}
	}
}

// Function returns the function that calls and exports know by an index, or nil if the module does not define it.
func (m *Module) Function(index int) *Function {
	index -= len(m.Imports)
	if index < 0 || index >= len(m.Functions) {
		return nil
	}
	return &m.Functions[index]
}
