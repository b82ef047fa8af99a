"""The workings of `KSpaceAssembly`, in the order of their use.

flags        which readouts are noise, imaging or reference lines
limits       how large a scan may be
units        fields of view that are not in millimetres
spikes       finding and interpolating RF spikes
readout      one block's samples placed along the readout, without oversampling
memory       blocks whose memory is really released
lines        the lines that have arrived
centre_watch when a running scan seems to have its calibration data
refusals     scans that are not Cartesian images
repairs      lines corrected by their own signal
conventions  what converters write, brought to the standard's meaning
axes         where a line's indices put it in k-space
layout       the matrix and fields of view that header and data agree on
completeness whether the scan ran to its end
stacks       slices and slabs in the patient
consistency  signs that a scan is not what its headers say
references   which lines a volume's coil maps come from
plan         all of the above decided and checked, before any volume is built
noise_level  how noisy each volume is
gather       lines into a `KSpace`
"""
