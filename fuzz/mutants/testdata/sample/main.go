package main

import "fmt"

const limit = 3 + 1

func main() {
	sum := 0
	for i := 0; i < limit; i++ {
		if i+1 >= limit {
			continue
		}
		sum += i + 1
	}
	fmt.Print(sum)
}
