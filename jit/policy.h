// Every threshold that can be tuned for speed or memory. A number that is part of what an op means, because it follows
// eager or sets the op's accuracy, stands with that op. Costs are in vector instructions per element, as `cost_of`
// counts.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tiercel::policy {

constexpr int kMaxVariants = 8;
// Past that cap, a variant is evicted once it has gone unused through this many calls that none fitted. So however the
// calls cycle, few of them pay for a compilation.
constexpr int64_t kMissesBeforeEviction = 64;
// A compilation that ran out of memory is tried again after this many calls.
constexpr int64_t kCallsBeforeRetry = 64;
// Below this many loop iterations the interpreter keeps its host's lock: letting go would cost more than the call. A
// plan keeps it below kLeastParallelCost.
constexpr int64_t kLeastDetachedWork = 1 << 12;

// An access path may hold a key, and a server's keys never end. So one unseen for this many recordings is forgotten.
constexpr int64_t kRecordingsRemembered = 64;
constexpr int64_t kMostSlotOversize = 64;                // of an arena's slot, over what is put in it
constexpr size_t kMostKeptArenaBytes = size_t{1} << 30;  // a larger one goes back to the allocator after each call

// A result of at most this many bytes takes a slot that has been idle for this many steps.
constexpr int64_t kSmallResult = 16 << 10;
constexpr int kIdleSteps = 4;

// tiercel.jit. A function keeps this many scripts. It records this many at once, and then waits twice as long for each
// more, until replays have paid for them.
constexpr size_t kMostScripts = 8;
constexpr int kRecordingsOnCredit = 6, kReplaysPerRecording = 4, kLongestWaitExponent = 12;
// A script is retired once its exits have wasted this many calls' work. Each replay makes up for some.
constexpr double kMostWastedCalls = 4, kSavingOfReplay = 0.5;
constexpr int64_t kOpsPerLookAtHeap = 16, kMostUntrimmedBytes = 24 << 20;  // in a watched call
constexpr int kLeastPrefetchedReads = 256;
constexpr size_t kMostReads = 1 << 18, kMostRememberedNumbers = 1 << 16;
constexpr int64_t kMostWatchedInstructions = 1 << 22;
constexpr int64_t kMostGlimpsedFrames = 1 << 15;  // in the search for the modules that a function calls
constexpr size_t kMostWrittenElements = 64;       // of a `torch.tensor` that becomes ops
constexpr int64_t kLeastAskedMembers = 4;  // a guard asks such a set for one member, and compares all of a smaller one

// The interpreter. Below the first three, waking a second thread costs more than it saves.
constexpr int64_t kLeastParallelIterations = 1 << 15, kLeastParallelKeys = 1 << 12;
constexpr int64_t kLeastParallelRoutineProducts = 1 << 17;
constexpr int64_t kShortestBlockAxis = 32;   // a block along a shorter one is mostly overhead
constexpr int64_t kInterpretedSweep = 1024;  // results of a matrix-vector product that are added up together
constexpr int64_t kInterpretedTile = 512;    // the side of a square of a product's results that stays in cache
constexpr int64_t kUnfoldedFloats = 1 << 18, kLeastUnfoldedPixels = 256, kDecodedColumnGrain = 64;
constexpr size_t kMostPreparedConvolutions = 1024;

// Sorts. Threads share a row only if it is long, and a heap looks at keys only once a run of them has a candidate.
constexpr int kLongestCountedSort = 16, kShortestUnstableSortByDigits = 128;
constexpr int64_t kLeastSharedRow = 1 << 16, kSkimmedKeys = 32;

// The optimized tier; see runtime/cpu/promotion.h. The assumed figures give way to measured ones.
constexpr double kAssumedSecondsPerInstruction = 40e-6, kAssumedSaving = 0.15;
constexpr double kLeastSaving = 0.05, kLearningRate = 0.5;
constexpr int64_t kInstructionsPerKernel = 100;  // what a compilation costs however small its kernel
constexpr double kExpectedFuture = 10;           // times as long as a plan has run so far
constexpr double kBriefCall = 50e-6;             // seconds; of such calls only a sample is timed
constexpr int kCallsPerSample = 16, kSettlingRuns = 4;
// Kernels want every core, so LLVM rests this many times as long as it works, unless someone waits for it.
constexpr double kRestPerCompilation = 4;

constexpr int64_t kLeastKernelsForThreads = 8;  // to share asmjit's work
constexpr int64_t kMostCachedBytes = 256 << 20;
constexpr int64_t kMostFrozenSets = 256;
constexpr int64_t kLeastCompiledPreparation = 1 << 18;  // elements of frozen weights

// Below these, a call is never left to the host for its speed; see runtime/recorder/host_rules.h.
constexpr int64_t kLeastElementsForHost = 1 << 15, kLeastTransformedBytesForHost = 3 << 20;

// A segment ends when a loop has unrolled this far, or when a number's expression has grown this large.
constexpr int kMostUnrolledSteps = 2048;
constexpr int kLargestScalarExpression = 256;

// Past this, a folded constant costs more in compile time and memory than it is likely to save.
constexpr int64_t kMostFoldedIterations = 1 << 16;

// Inlining.
constexpr int kMostInlinedCost = 200;      // bounds the depth of expressions, and the time to substitute into them
constexpr int kLargestInlinedIndex = 256;  // in atoms that vary: substituting one index into another multiplies them
constexpr int kMostRecomputedCost = 8;
constexpr int kMostTwiceComputedCost = 3;  // no more than the store and the second load that it saves
constexpr int64_t kMostRecomputations = 9;
constexpr int64_t kMostUnrolledWindow = 9;
constexpr int64_t kLeastHeldBytes =
    1 << 20;  // that a Map may not keep alive beyond its own size, while others are made

// Fusion.
constexpr int kMostFusedNodes = 32;
// Register allocation is quadratic in a kernel's pointers, and a CUDA kernel takes 512 parameters at most.
constexpr int kMostFusedOperands = 256;
constexpr int64_t kSmallNest = 1 << 12;  // elements; such a nest needs neither threads nor care for the cache
constexpr int64_t kLongestRow = 1 << 16;
constexpr int64_t kLeastRows = 4;
constexpr int64_t kWidestFusedHead = 256;
constexpr int64_t kLeastKeysToSkip = 192;  // with fewer, looking for those that a mask hides gains too little
constexpr int kCostliestPrologue = 12;
// What a band of an expansion packs and makes fits this. The lines that bands repeat may cost each pixel this many
// multiplications.
constexpr int64_t kBandBytes = 400 << 10, kMostRepeatedProducts = 8;
// A stencil's block of results, of which the edges that wait for its neighbours are at most this share each.
constexpr int64_t kStencilBytes = 128 << 10, kRowsPerStencilEdge = 8, kLeastStencilBlocks = 4;

// A long reduction with few results is cut into a fixed number of parts, whatever the thread count, so that its
// rounding never depends on that count. So is the depth of a large matrix-vector product.
constexpr int64_t kLeastSplitReduction = 1 << 15;
constexpr int64_t kFewResults = 32;
constexpr int64_t kReductionParts = 64, kDepthParts = 8;
// And that of a product whose sides are at most this long, and this many times shorter than its depth.
constexpr int64_t kLongestSplitSide = 256, kLeastDepthPerSplitSide = 64;
// A depth is halved if it is this many times the width of the result, and has this few tokens or pixels to share.
constexpr int64_t kLeastNarrowing = 2, kLeastHalvedPlaces = 16, kMostHalvedTokens = 128, kMostHalvedPixels = 1024;

// Scheduling.
constexpr int64_t kLeastParallelCost = 1 << 17;  // about 5 microseconds, twice what it takes to wake a thread
constexpr int64_t kLeastParallelProducts = 1 << 18;
constexpr int64_t kRoutineCost = 100, kStreamedProductCost = 2;
constexpr int64_t kWantedTasks = 64;
constexpr int64_t kLeastTaskWork = 1024;  // each task finds its place by dividing, which a few elements would not repay
// A thread that finishes early helps others, with jobs that cost each thread this much.
constexpr int64_t kLeastHelpedCost = 1 << 19, kPiecesPerShare = 8;
constexpr int kMostSharesHelped = 7;
constexpr int64_t kLeastSlicedCost = int64_t{1} << 32;  // about 0.1 s; Ctrl-C in the shell can stop such work midway
constexpr int kAssumedThreads = 4;                      // for a variant that is compiled while there is one
constexpr int64_t kLongestPlainSum = 256;  // additions into one accumulator, before its rounding errors are tracked

constexpr int64_t kLeastTaskLanes = 1024, kMostTaskLanes = 8192;
constexpr int kBriefAccumulation = 12, kBriefBody = 120;  // costs up to which a loop is unrolled further
// A panel of attention is only two vectors, so a maximum or an exponential of one key would wait on its own last step.
constexpr int keys_abreast(int cost) { return cost <= kBriefAccumulation ? 4 : cost <= kBriefBody ? 2 : 1; }
constexpr int64_t kLeastTripsForFourBodies = 1024;
constexpr int kLongestWovenBody = 400, kWovenEpilogues = 4;
constexpr int kTrivialBody = 6;        // so brief that the loop's own instructions show
constexpr int kLeastWovenCost = 20;    // above which the unrolled bodies' instructions take turns
constexpr int kLeastSkippedCost = 24;  // of an arm of a choice, for a branch around it
// A row is cut into this many pieces at most, which cost this much together. One this short goes without vectors.
constexpr int64_t kMostPieces = 9, kMostCostOfPieces = 400, kLongestScalarPiece = 3;
// A nest that reads across its rows takes squares of this side, and a scan takes its rows in lanes if it has this many.
constexpr int64_t kTurnedSide = 64, kLeastTurnedRows = 4, kMostTurnedLoads = 8;
// A shorter row would be one masked store, which takes longer than its elements do one by one.
constexpr int kLeastTurnedColumns = 8;
// What the choice of the axis in lanes weighs.
constexpr double kGatherPerLane = 1.5, kScatterPerLane = 3, kEveryOther = 4, kSumOfLanes = 12, kLoopEntry = 3;
constexpr double kOuterLanesPenalty = 1.5;

// Which form a contraction takes. Sizes are in float32 elements.
constexpr int64_t kShallowProduct = 2, kTinyProduct = 16;   // a depth, and a result, too small for tiles
constexpr int64_t kMostVectors = 3, kMostSweptVectors = 8;  // for which a matrix is streamed once, and not tiled
constexpr int64_t kMostDepthwiseTaps = 49, kMostDepthwiseRows = 8;
constexpr int64_t kMostChannelsToPad = 8, kFilterRunGrain = 8;
constexpr int64_t kLeastPairedProducts = 1 << 12;  // below this eager keeps subnormal bfloat16s, which pairs flush
constexpr int64_t kTypicalExtent = 128;            // stands for a symbolic one

// What the choice of the operand to pack weighs: cycles for a vector's multiplication, and for an element's move.
constexpr double kFmaCycles = 0.5, kStrayFmaCycles = 1;
constexpr double kCopyCycles = 0.8, kTransposingCopyCycles = 1, kGatherCycles = 2, kTransposedResultCycles = 0.4;
// The division among threads also weighs a task's start, an element's first broadcast, and a tile of one vector.
constexpr double kTaskCycles = 200, kFetchCycles = 0.25, kLoneVectorPenalty = 0.3;

// Its blocks. A product is large if both of its sides are longer than this.
constexpr int64_t kLargeSide = 256;
constexpr int kTallestTile = 8, kDepthUnroll = 2, kSweptLevels = 8;
constexpr int64_t kPackedBytes = 192 << 10;  // well inside a second-level cache
constexpr int64_t kMostDepth = 768, kMostLanes = 256, kMostTransposedLanes = 128;
constexpr int64_t kTransposedRows = 48;  // a multiple of every tile's height and of every vector
constexpr int64_t kLeastTaskRows = 48, kMostTaskRows = 512;
constexpr int64_t kLeastDepthPerStraggler = 64;
constexpr int64_t kDeepestCopiedRows = 256;
constexpr int64_t kLongestSweep = 4096;
constexpr int kCostliestEpilogueInRegisters = 8;

// A convolution's strips. A line may waste this many multiplications for each copy of a vector that it saves.
constexpr int64_t kMostStripTaps = 64, kMostStripTapsAcross = 16;
constexpr int64_t kStripLanes = 640, kLeastStripLanes = 128, kWidestStrip = 256, kMostStripRows = 256;
constexpr double kWastedProductsPerCopy = 12;

// Quantised weights. Tiles leave this many registers to the codes, and multiply this many times as fast as float32's.
constexpr int kRegistersForCodes = 6, kQuantizedSpeedup = 2;
constexpr int64_t kQuantizedTaskRows = 128, kPrefetchedCodeBytes = 2048;
// Decoded weights that lie along their columns are read in blocks of this many vectors and levels.
constexpr int kDecodedVectors = 4;
constexpr int64_t kDecodedLevels = 32;
// A cache that grows has room for this many more places, and for this share of its length.
constexpr int64_t kSpareCachePlaces = 128, kPlacesPerSparePlace = 16;

// Its prefetching.
constexpr int64_t kLeastPrefetchedFloats = 1 << 15, kPrefetchSkew = 128;
constexpr int64_t kLeastStreamedFloats = 1 << 18, kStreamedDepth = 192, kMostRowsToStream = 256;

// GPUs. These come from the hardware's sizes, and none has been tuned on one.
constexpr int64_t kElementsPerGpuThread = 8, kLongestWarpRow = 1024;
constexpr int64_t kRowsToFillGpu = 1 << 16, kBlocksToFillGpu = 1024;
constexpr int64_t kLeastSplitColumn = 1024;     // no shorter reduction is cut into parts, on any target
constexpr int64_t kMostSharedBytes = 40 << 10;  // of a block's row buffers; larger ones spill to main memory
constexpr int64_t kBlocksPerMultiprocessor = 128, kSpillingBlocksPerMultiprocessor = 4;
constexpr int64_t kLibraryWorkspace = 32 << 20;  // what cuBLAS asks for on sm_90
constexpr size_t kMostCudnnChoices = 4096;
// A run of this many steps becomes a CUDA graph, once it has met the same addresses this often. A plan remembers this
// many sets of addresses.
constexpr int kLeastGraphSteps = 4, kCallsBeforeGraph = 3, kMostReplays = 16;

}  // namespace tiercel::policy
