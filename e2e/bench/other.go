package main

import (
	"os"
	"slices"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/mcplimit/mcplimit/internal/emulator"
	"github.com/mcplimit/mcplimit/internal/emulator/wasm"
)

// otherBuild is the module that -other names. The zero value is none.
type otherBuild struct {
	path   string
	module *wasm.Module
}

func openOtherBuild(path string) (otherBuild, error) {
	if path == "" {
		return otherBuild{}, nil
	}
	file, err := os.ReadFile(path)
	if err != nil {
		return otherBuild{}, err
	}
	module, err := wasm.Compile(file)
	return otherBuild{path, module}, err
}

// addToCase adds the build to a case as its second arm, unless it is too old to load that case's policy.
func (o otherBuild) addToCase(c benchCase) benchCase {
	if o.module == nil || !o.canLoad(c.arms[0].formatPolicy("loaded", "all", c.limit)) {
		return c
	}
	a := c.arms[0].withName(otherArm)
	a.module = o.path
	c.arms = slices.Insert(c.arms, 1, a)
	return c
}

func (o otherBuild) canLoad(policy string) bool {
	config, _ := yaml.YAMLToJSON([]byte(policy)) // mcplimit's own arm fails the run on invalid YAML
	proxy, err := emulator.Start(o.module.Engine, emulator.Config{Clock: emulator.NewClock(time.Now()), Chain: []string{string(config)}})
	proxy.Close()
	return err == nil
}
