from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

setup(
    name="twice",
    version="1.0",
    packages=["twice"],
    ext_modules=[CppExtension("twice._C", ["twice.cpp"], extra_compile_args=["-g0"])],
    cmdclass={"build_ext": BuildExtension},
    install_requires=["torch"],
)
