"""Which conda-forge package holds a well-known header or library."""

from fnmatch import fnmatchcase

# package: (its headers, its libraries and the names by which CMake and pkg-config look for it)
_PACKAGES = {
    "zlib": ("zlib.h", "z"),
    "bzip2": ("bzlib.h", "bz2"),
    "xz": ("lzma.h lzma/*", "lzma liblzma"),
    "zstd": ("zstd.h zstd_errors.h", "libzstd"),
    "lz4-c": ("lz4*.h", "lz4 liblz4"),
    "snappy": ("snappy.h snappy-c.h", ""),
    "libpng": ("png.h libpng*/*", "png png16"),
    "libjpeg-turbo": ("jpeglib.h turbojpeg.h", "jpeg turbojpeg libjpeg"),
    "libtiff": ("tiff.h tiffio.h", "tiff"),
    "libwebp": ("webp/*", "webp"),
    "ffmpeg": (
        "libav*/* libswscale/* libswresample/*",
        "avcodec avformat avutil avfilter avdevice swscale swresample libavcodec libavformat",
    ),
    "libsndfile": ("sndfile.h sndfile.hh", "sndfile"),
    "libopencv": ("opencv2/*", "opencv opencv4 opencv_*"),
    "eigen": ("Eigen/* eigen3/* unsupported/Eigen/*", "eigen3"),
    "libboost-devel": ("boost/*", "boost boost_*"),
    "sparsehash": ("google/dense_hash_* google/sparse_hash_* sparsehash/*", ""),
    "glm": ("glm/*", ""),
    "cutlass": ("cutlass/* cute/*", ""),
    "openblas": ("cblas.h lapacke.h openblas_config.h", "blas cblas lapack"),
    "mkl-devel": ("mkl*.h", "mkl mkl_*"),
    "fftw": ("fftw3.h", "fftw3*"),
    "gsl": ("gsl/gsl_*", "gslcblas"),
    "gmp": ("gmp.h gmpxx.h", "gmpxx"),
    "metis": ("metis.h", ""),
    "suitesparse": ("cholmod.h umfpack.h suitesparse/*", "cholmod umfpack"),
    "tbb-devel": ("tbb/* oneapi/tbb*", "tbb"),
    "openmpi": ("mpi.h", "mpi"),
    "libnuma": ("numa.h numaif.h", "numa"),
    "libaio": ("libaio.h", "aio"),
    "liburing": ("liburing.h", "uring"),
    "rdma-core": ("infiniband/* rdma/rdma_cma.h", "ibverbs rdmacm"),
    "hdf5": ("hdf5.h H5Cpp.h", "hdf5_*"),
    "openssl": ("openssl/*", "ssl crypto"),
    "libcurl": ("curl/*", "curl"),
    "libsqlite": ("sqlite3.h", "sqlite3"),
    "libuuid": ("uuid/uuid.h", "uuid"),
    "expat": ("expat.h", ""),
    "libprotobuf": ("google/protobuf/*", "protobuf"),
    "glog": ("glog/*", ""),
    "gflags": ("gflags/*", ""),
    "spdlog": ("spdlog/*", ""),
    "nlohmann_json": ("nlohmann/*", ""),
    "yaml-cpp": ("yaml-cpp/*", ""),
    "libgl-devel": ("GL/gl.h GL/glx.h", "gl opengl"),
    "libegl-devel": ("EGL/*", "egl"),
}


def _first(name: str, column: int) -> str | None:
    for package, columns in _PACKAGES.items():
        if any(fnmatchcase(name, pattern) for pattern in columns[column].split()):
            return package
    return None


def of_header(header: str) -> str | None:
    return _first(header, 0)


def of_library(name: str) -> str | None:
    """`name` is as after -l, or as CMake or pkg-config has it."""
    return name.lower() if name.lower() in _PACKAGES else _first(name.lower(), 1)
