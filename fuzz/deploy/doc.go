// Command deploy builds Quipu's container image, without a Docker engine: `make image` runs it.
//
// Its tests hold the files in docs/deploy to what they promise. They unpack the image, and run it with each
// manifest's own variables, mounts and probes, in network namespaces. The script check has what needs other tools.
//
// It is in this module so that its libraries reach nobody who imports quipu.
package main
