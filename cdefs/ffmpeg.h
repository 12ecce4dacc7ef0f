// How FFmpeg describes a frame that lies in dma-bufs: what the first data pointer of a `drm_prime` frame points to.

struct AVDRMObjectDescriptor {
    int fd;
    size_t size;
    uint64_t format_modifier;
};

struct AVDRMPlaneDescriptor {
    int object_index;
    ptrdiff_t offset;
    ptrdiff_t pitch;
};

struct AVDRMLayerDescriptor {
    uint32_t format;
    int nb_planes;
    struct AVDRMPlaneDescriptor planes[4];
};

struct AVDRMFrameDescriptor {
    int nb_objects;
    struct AVDRMObjectDescriptor objects[4];
    int nb_layers;
    struct AVDRMLayerDescriptor layers[4];
};
