package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/spf13/pflag"
)

func main() {
	binary := pflag.String("binary", "", "put this build of quipu, for Linux and without cgo, in the image")
	tag := pflag.String("tag", "quipu:latest", "give the image this name")
	output := pflag.String("output", "", "write the archive to this file")
	if pflag.Parse(); *binary == "" || *output == "" || pflag.NArg() > 0 {
		pflag.Usage()
		os.Exit(2)
	}
	if err := writeArchive(*binary, *tag, *output); err != nil {
		fmt.Fprintln(os.Stderr, "building the image:", err)
		os.Exit(1)
	}
	fmt.Printf("%s is in %s\n", *tag, filepath.Base(*output))
}

// writeArchive writes the image as `docker save` would.
func writeArchive(binary, tag, output string) error {
	reference, err := name.NewTag(tag)
	if err != nil {
		return err
	}
	image, err := buildImage(binary)
	if err != nil {
		return err
	}
	return tarball.WriteToFile(output, reference, image)
}
