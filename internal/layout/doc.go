// Package layout has no code. Its tests check the structure of the other packages: the direction of their imports,
// the size of their types, and what the module's packages contain.
package layout
