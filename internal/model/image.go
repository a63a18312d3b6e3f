package model

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/troupe/troupe/wire"
)

const (
	// MaxImageBytes bounds the images of a message, and those that a request
	// sends. In base64 that leaves a third of DeepSeek's 48 MiB for the text.
	MaxImageBytes = 24 << 20
	// MaxImages bounds their number.
	MaxImages = 100
	// imageTokens is the most that DeepSeek counts for an image.
	imageTokens = 1024
	// resultImages precedes the images of a tool's result, which servers take only from the user.
	resultImages = "Images from the result of the call "
)

// ErrNotImage is the error of a file that no model takes as an image.
var ErrNotImage = errors.New("it is not a PNG, JPEG, WebP or GIF file")

var errManyImages = fmt.Errorf("a message holds at most %d images, of %d MiB in all", MaxImages, MaxImageBytes>>20)

// ImageType returns the media type of the image that starts with data. A file's name often says another.
func ImageType(data []byte) (string, error) {
	mimeType := http.DetectContentType(data)
	if !slices.Contains([]string{"image/png", "image/jpeg", "image/webp", "image/gif"}, mimeType) {
		return "", ErrNotImage
	}
	return mimeType, nil
}

// AppendImage adds an image file to the content of a message, if it is one and there is room for it.
func AppendImage(content []Block, file []byte) ([]Block, error) {
	mimeType, err := ImageType(file)
	if err != nil {
		return content, err
	}
	if count, size := Images(content); count >= MaxImages || size+len(file) > MaxImageBytes {
		return content, errManyImages
	}
	return append(content, Block{Type: BlockImage, MIMEType: mimeType, Data: base64.StdEncoding.EncodeToString(file)}), nil
}

// AppendImageBlocks is [AppendImage] for blocks in their wire format.
func AppendImageBlocks(content []Block, blocks ...wire.Block) (_ []Block, err error) {
	for _, block := range blocks {
		var image struct {
			Data []byte `json:"data"`
		}
		if wire.Decode(block.JSON(), &image) != nil {
			return content, ErrNotImage
		}
		if content, err = AppendImage(content, image.Data); err != nil {
			break
		}
	}
	return content, err
}

// WireImages returns content's images in their wire format.
func WireImages(content []Block) (images []wire.Block) {
	for _, b := range content {
		if isImage(b) {
			file, _ := base64.StdEncoding.DecodeString(b.Data) // if it is empty, the Block has an error
			images = append(images, wire.Image(b.MIMEType, file))
		}
	}
	return images
}

// Images returns how many images content has at any depth, and the size of their files.
func Images(content []Block) (count, size int) {
	for i := range content {
		if b := &content[i]; isImage(*b) {
			count, size = count+1, size+base64.StdEncoding.DecodedLen(len(b.Data))-2 // it may have padding
		} else if b.Content != nil {
			within, sizeWithin := Images(b.Content)
			count, size = count+within, size+sizeWithin
		}
	}
	return count, size
}

// WithoutImages returns a copy of content that has a note in place of each image.
func WithoutImages(content []Block, note string) []Block {
	content = slices.Clone(content)
	for i, b := range content {
		if isImage(b) {
			content[i] = Block{Type: BlockText, Text: note}
		} else {
			content[i].Content = WithoutImages(b.Content, note)
		}
	}
	return content
}

func isImage(b Block) bool { return b.Type == BlockImage && b.Data != "" }

// A chatPart is a part of a message that has images.
type chatPart struct {
	Type  string    `json:"type"`
	Text  string    `json:"text,omitzero"`
	Image chatImage `json:"image_url,omitzero"`
}

// A chatImage shares its data with the history, and becomes a URL only as it is written.
type chatImage struct{ mimeType, data string }

func (i chatImage) MarshalJSON() ([]byte, error) {
	return []byte(objectOf("url", "data:"+i.mimeType+";base64,"+i.data)), nil
}

// imageMessage returns a message of the user with content's texts and images, in their order.
func imageMessage(content []Block) chatMessage {
	m := chatMessage{Role: roleUser}
	for i, b := range content {
		if isImage(b) {
			m.Parts = append(m.Parts, chatPart{Type: "image_url", Image: chatImage{b.MIMEType, b.Data}})
		} else if text := Text(content[i : i+1]); text != "" {
			m.Parts = append(m.Parts, chatPart{Type: "text", Text: text})
		}
	}
	return m
}
