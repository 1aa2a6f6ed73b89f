package policy

import (
	"embed"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

//go:embed presets/*.json
var presetFiles embed.FS

// defaultPreset is the preset of a policy that names none.
const defaultPreset = "mcp"

// Presets lists the valid values of the key preset.
func Presets() []string {
	files, _ := presetFiles.ReadDir("presets")
	names := make([]string, len(files))
	for i, file := range files {
		names[i] = strings.TrimSuffix(file.Name(), ".json")
	}
	return names
}

// loadPreset returns the preset that document names, merged with its own parent presets. The root of that chain
// names itself as its preset.
func loadPreset(document gjson.Result) (gjson.Result, error) {
	name := defaultPreset
	if named := document.Get("preset"); named.Type != gjson.Null {
		name = named.String()
	}
	if !slices.Contains(Presets(), name) {
		return document, Path{"preset"}.unknownValueError("preset", name, Presets())
	}
	data, _ := presetFiles.ReadFile("presets/" + name + ".json")
	preset := gjson.ParseBytes(data)
	if preset.Get("preset").Str == name {
		return preset, nil
	}
	parent, err := loadPreset(preset)
	if err != nil {
		return preset, err
	}
	named := newObject(preset)
	named.set("preset", gjson.Parse(`"`+name+`"`))
	return merge(parent, named.json())
}
