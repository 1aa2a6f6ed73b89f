package main

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
)

// unusedExports are callbacks that the SDK exports and the filter has no use for. Envoy enters every
// callback that exists, some once per chunk of a response.
var unusedExports = []string{
	"proxy_on_memory_allocate", "proxy_on_done", "proxy_on_log", "proxy_on_response_trailers",
	"proxy_on_new_connection", "proxy_on_downstream_data", "proxy_on_downstream_connection_close",
	"proxy_on_upstream_data", "proxy_on_upstream_connection_close",
}

// streamCallbacks are those that the module serves itself, without the SDK.
var streamCallbacks = []string{
	"on_request_headers", "on_request_body", "on_request_trailers", "on_response_headers", "on_response_body",
}

// Go cannot export two functions under one name, so the module's own callbacks have another prefix.
const (
	sdkPrefix = "proxy_"
	ownPrefix = "mcplimit_"
)

// makeRequiredEdits decodes no instructions, so a new release of Go is unlikely to break it.
// An edit that finds nothing to change is an error.
func makeRequiredEdits(m *wasm.Module) error {
	return errors.Join(
		skipPoll(m),
		dropExports(m, unusedExports...),
		replaceCallbacks(m, streamCallbacks...),
		shareCallback(m, "on_context_create", 2),
		shareCallback(m, "on_delete", 1),
	)
}

// skipPoll makes Go's wrapper for poll_oneoff succeed without calling it. Once any timer has existed,
// the runtime polls during garbage collection, and exits on the error that Envoy 1.36 to 1.38 return.
func skipPoll(m *wasm.Module) error {
	poll := slices.Index(m.Imports, "poll_oneoff")
	if poll < 0 {
		return errors.New("the module does not import poll_oneoff")
	}
	// The wrapper loads the last of four arguments from Go's stack, and then calls the import.
	const alignment, offset, success = 2, 32, 0
	loadLastArgument := []byte{wasm.I32Load, alignment, offset}
	dropArguments := []byte{wasm.Drop, wasm.Drop, wasm.Drop, wasm.Drop}
	call := slices.Concat(loadLastArgument, wasm.WithIndex(wasm.Call, poll))
	noCall := slices.Concat(loadLastArgument, dropArguments, wasm.Constant(success))
	found := 0
	for i, f := range m.Functions {
		found += bytes.Count(f.Body, call)
		m.Functions[i].Body = bytes.ReplaceAll(f.Body, call, noCall)
	}
	if found != 1 {
		return fmt.Errorf("found %d calls of poll_oneoff, not one", found)
	}
	return nil
}

func dropExports(m *wasm.Module, names ...string) error {
	for _, name := range names {
		index, err := findCallback(m, name)
		if err != nil {
			return err
		}
		m.Exports = slices.Delete(m.Exports, index, index+1)
	}
	return nil
}

// replaceCallbacks exports the module's own callbacks in place of the SDK's.
func replaceCallbacks(m *wasm.Module, names ...string) error {
	for _, name := range names {
		if err := dropExports(m, sdkPrefix+name); err != nil {
			return err
		}
		index, err := findCallback(m, ownPrefix+name)
		if err != nil {
			return err
		}
		m.Exports[index].Name = sdkPrefix + name
	}
	return nil
}

// shareCallback exports a function that calls the module's own callback and, if that returns false, the SDK's.
// The SDK's must return nothing.
func shareCallback(m *wasm.Module, name string, parameters int) error {
	ownIndex, err := findCallback(m, ownPrefix+name)
	if err != nil {
		return err
	}
	sdkIndex, err := findCallback(m, sdkPrefix+name)
	if err != nil {
		return err
	}
	ownFunction := m.Exports[ownIndex].Index
	sdkFunction := m.Exports[sdkIndex].Index

	var arguments []byte
	for i := range parameters {
		arguments = append(arguments, wasm.WithIndex(wasm.LocalGet, i)...)
	}
	const noLocals, wholeFunction = 0, 0
	m.Exports[sdkIndex].Index = len(m.Imports) + len(m.Functions)
	m.Functions = append(m.Functions, wasm.Function{
		Name: "shared_" + name,
		Type: m.Function(sdkFunction).Type,
		Body: slices.Concat(
			[]byte{noLocals},
			arguments, wasm.WithIndex(wasm.Call, ownFunction), wasm.WithIndex(wasm.BrIf, wholeFunction),
			arguments, wasm.WithIndex(wasm.Call, sdkFunction),
			[]byte{wasm.End},
		),
	})
	return dropExports(m, ownPrefix+name)
}

// findCallback returns the index in m.Exports of the function exported as name.
func findCallback(m *wasm.Module, name string) (int, error) {
	for index, export := range m.Exports {
		if export.Name == name && export.Kind == wasm.FunctionKind && m.Function(export.Index) != nil {
			return index, nil
		}
	}
	return 0, fmt.Errorf("the module does not export %s", name)
}

// shortenNames drops what a reader of a backtrace does not need: the start of an import path, and the
// shapes of a generic function's types.
func shortenNames(m *wasm.Module) {
	paths := strings.NewReplacer("github.com_mcplimit_mcplimit_", "", "github.com_", "")
	for i, f := range m.Functions {
		name, _, _ := strings.Cut(f.Name, "_go.shape")
		m.Functions[i].Name = paths.Replace(name)
	}
}
