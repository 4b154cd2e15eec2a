#!lua
-- Decides one batch. This is the twin of Advance, Take, Adjust and Adopt in
-- package meter, and script.go writes its input. Every number is a whole number
-- below 2^53, which a float holds exactly, unless a comment says otherwise.
--
-- The first line makes a server that is full or read-only refuse the call
-- before it starts, so a batch is never half done.

-- Redis runs this file from the top on every call, and defining a function costs
-- as much as a decision. So the usual case is one loop, below, and the functions
-- for the rest are defined only when a batch needs them.
local function unusual()
  local floor, min, max, lib = math.floor, math.min, math.max, {}

  -- Returns the quotient and remainder of a*b/d. A quotient beyond 2^53 is only
  -- approximate, and is then more than anyone can owe.
  local function muldiv(a, b, d)
    local product = a * b
    if product < 2 ^ 52 then
      local r = product % d
      return (product - r) / d, r
    end
    local q, r, br = 0, 0, math.fmod(b, d)
    local bq = (b - br) / d
    while a > 0 do
      if a % 2 == 1 then
        a, q, r = a - 1, q + bq, r + br
        if r >= d then q, r = q + 1, r - d end
      end
      a, bq, br = a / 2, bq * 2, br * 2
      if br >= d then bq, br = bq + 1, br - d end
    end
    return q, r
  end

  local function refill(units, part, elapsed, count, per)
    local q, r = muldiv(elapsed, count, per)
    units, part = units - q, part - r
    if part < 0 then units, part = units - 1, part + per end
    if units < 0 then return 0, 0 end
    return units, part
  end

  -- A product here is rounded only when it is so large that its sign decides.
  local function pressure(units, part, size, per)
    if (size - 2 * units) * per < 2 * part then return 1 end
    if (size - 4 * units - 2) * per > 2 * (2 * part - per) then return -1 end
    return 0
  end

  -- Advances any bucket. One that does not grow has no levels, and takes one turn of the loop.
  function lib.advance(units, part, at, level, now, size, base, per, step, top, levels)
    while at < now do
      if units == 0 and part == 0 then
        return 0, 0, max(0, level - (floor(now / 1e6) - floor(at / 1e6)))
      end
      local count, p = min(base + level * step, top), pressure(units, part, size, per)
      -- The time in which no step is possible. It is an estimate that errs short,
      -- which costs one more turn and changes no result.
      local steady = 0
      if levels == 0 or p < 0 and level == 0 then
        steady = now - at
      elseif p == 0 or p > 0 and level == levels then
        steady = floor((units - size / (p == 0 and 4 or 2) + part / per) * per / count * (1 - 1e-12)) - 2
      end
      local tick = floor((at + min(max(steady, 1), now - at) + 999999) / 1e6) * 1e6
      units, part = refill(units, part, min(tick, now) - at, count, per)
      if tick <= now then level = min(max(level + pressure(units, part, size, per), 0), levels) end
      at = tick
    end
    return units, part, level
  end

  -- Refills a bucket at its old rate, and writes what it still owes in parts of the new one.
  function lib.adopt(units, part, at, now, oldCount, oldPer, per)
    units, part = refill(units, part, max(now - at, 0), oldCount, oldPer)
    local q, r = muldiv(part, per, oldPer)
    if r > 0 then q = q + 1 end
    if q == per then units, q = units + 1, 0 end
    return units, q, max(now, at)
  end

  return lib
end

local BUCKET, WINDOW, CONCURRENCY = 1, 2, 3
local TAKE, SHADOW, LOOK, SETTLE, RENEW = 1, 2, 3, 4, 5
-- A state is a flag, units, at, count, part, level, per, and the second in which
-- the key expires. The flag is for the reply: 0 not taken, 1 taken, and 2 taken
-- with nothing after at.
local STATE, STATE_SIZE = '<BI7I7I7I7HI7I6', 44
local MAX_OWED, MAX_EXPIRY = 4e15, 9e12

local call, encode, decode = redis.call, struct.pack, struct.unpack
local keys, input, lib = KEYS, ARGV[1], nil
local serial, void, from, till, lease, pos = decode('<dddddd', input)
local counters = serial > 0 and #keys - 1 or #keys -- a receipt's key comes last
local time = call('TIME')
local now = time[1] * 1e6 + time[2]
local untimely = now < from or now > till

-- values holds each key as the batch has left it so far: a packed state, or a
-- number of leases, or nil if it must be read again. A state is written at the
-- end if it has an entry in expiries: its new expiry, or true to keep the one it
-- has, which costs a third as much.
local values, expiries = call('MGET', unpack(keys)), {}

-- A reply has the serial in its head, and is its own receipt.
local receipt = serial > 0 and values[#keys]
if receipt and decode('<d', receipt, 9) == serial then return receipt end
local reply, replies = { encode('<BI7d', untimely and 1 or 0, now, serial), unpack(keys) }, 1 -- the keys only make room
if void > 0 and now > void then return reply[1] end

-- The operations of one request are applied as if it will be admitted. If one
-- of them blocks, the earlier ones are undone and all are read again, unspent.
local start, repliesBefore, admit, undo, undoCount, holds, holdCount = pos, 1, not untimely, nil, 0, nil, 0
local rule, shape, size, count, per, step, top, period, levels, ends
local last = #input
while pos <= last do
  -- An operation on several keys, from first to final, is a request for each.
  local kind, more, first, final, r, amount, mark
  kind, more, first, final, r, amount, mark, pos = decode('<BBHHI4dd', input, pos)
  if r ~= rule then
    local grain, boundaries
    rule, shape, size, count, per, step, top, period, grain, boundaries, r = r, decode('<BdddddddH', input, r)
    levels, ends = step > 0 and math.ceil((top - count) / step) or 0, grain > 0 and now - now % grain + period
    for i = 0, untimely and -1 or boundaries - 1 do
      ends = decode('<d', input, r + 8 * i)
      if ends > now then break end
    end
  end

  local alone = shape == WINDOW and kind == TAKE and admit and more + undoCount == 0
  for k = first, final do repeat -- once, so that break leads to the next key
    -- A request that only fits into a running window moves its units and nothing
    -- else, and is never undone. Writing just those saves a third of its cost.
    local value, write = values[k], expiries[k]
    if alone and value and not write and #value == STATE_SIZE then
      local units, at, keptCount = decode('<I7I7I7', value, 2)
      if keptCount == count and now < at and units + amount <= size then
        local head = encode('<BI7I7', 2, units + amount, at)
        call('SETRANGE', keys[k], '0', head)
        replies = replies + 1
        reply[replies] = head
        values[k], start, repliesBefore = nil, pos, replies
        break
      end
    end

    local spend, taken, changed, answer = admit and kind <= SHADOW, false, false, nil
    if untimely and kind ~= SETTLE then -- skipped
    elseif shape == CONCURRENCY then
      -- Leases are members of a sorted set, scored by the millisecond in which they lapse.
      if kind == SETTLE then
        call('ZREM', keys[k], encode('<d', mark))
        value = false
      elseif kind == RENEW then
        value, taken = false, true
      else
        if not value then
          call('ZREMRANGEBYSCORE', keys[k], '-inf', math.floor(now / 1e3))
          value = call('ZCARD', keys[k])
        end
        if spend and value + amount <= size then value, taken = value + amount, true end
        answer = encode(STATE, taken and 1 or 0, value, 0, 0, 0, 0, 0, 0)
      end
      if taken and mark > 0 then
        holds = holds or {}
        holds[holdCount + 1], holds[holdCount + 2], holds[holdCount + 3] = keys[k], mark, period > 0 and period or lease
        holdCount = holdCount + 3
      end
      changed = true
    else
      local bucket = shape == BUCKET
      local _, units, part, at, level, keptCount, keptPer, expiry
      if value == nil then value = call('MGET', keys[k])[1] end
      if value and #value == STATE_SIZE then
        _, units, at, keptCount, part, level, keptPer, expiry = decode(STATE, value)
      else
        units, part, at, level, keptCount, keptPer, expiry = 0, 0, bucket and now or 0, 0, count, per, 0
      end

      -- Adopt. A settlement has the numbers that its call began under, so the caller keeps its own.
      local count, per, levels, other = count, per, levels, keptCount ~= count or keptPer ~= per
      if other and kind == SETTLE and (bucket or now < at) then
        count, per, levels, other = keptCount, keptPer, math.max(levels, level), bucket
      end
      if level + levels > 0 then level, changed = math.min(level, levels), true end
      if other then
        if bucket then
          lib = lib or unusual()
          units, part, at = lib.adopt(units, part, at, now, keptCount, keptPer, per)
        elseif now < at then
          at = math.min(at, ends)
        end
        keptCount, changed = count, true
      end

      -- Advance.
      if not bucket then
        if now >= at then units, at = 0, 0 end
      elseif now > at then
        local repaid = (now - at) * count
        if levels == 0 and repaid < 2 ^ 52 then
          local rest = (part - repaid) % per
          units, part = units + (part - repaid - rest) / per, rest
          if units < 0 then units, part = 0, 0 end
        else
          lib = lib or unusual()
          units, part, level = lib.advance(units, part, at, level, now, size, count, per, step, top, levels)
        end
        at = now
      end

      -- Take, or Adjust.
      if spend then
        if units + amount + (part > 0 and 1 or 0) <= size then
          units, taken, changed = units + amount, true, true
          if at == 0 then at = ends end
        end
      elseif kind == SETTLE and (bucket or now < mark and at <= mark) then
        units, changed = units + amount, true
        if units < 0 then units, part = 0, 0 elseif units >= MAX_OWED then units, part = MAX_OWED, 0 end
        if at == 0 then at = mark end
      end

      if changed then
        -- The time to repay is rounded, so a little is added. A grown rate takes a second a level to come down.
        local idle = (bucket and at + (units + part / per) * per / count * (1 + 1e-12) + 2 or at > now and at or now) / 1e6 + levels
        if idle < expiry then
          write = write or true
        else
          -- A caller who is back for more gets some slack, so that its next calls can keep the expiry.
          if bucket and expiry > 0 then idle = idle + 1 + (idle - now / 1e6) / 8 end
          expiry = idle < MAX_EXPIRY and idle - idle % 1 + 1 or MAX_EXPIRY
          write = expiry
        end
      end
      value = encode(STATE, taken and 1 or 0, units, at, keptCount, part, level, per, expiry)
      answer = value
    end

    if spend and not taken and kind == TAKE and more + undoCount > 0 then
      for i = 1, undoCount, 3 do
        values[undo[i]], expiries[undo[i]] = undo[i + 1], undo[i + 2]
      end
      pos, replies, holdCount, admit = start, repliesBefore, 0, false
    else
      if more == 1 then
        undo = undo or {}
        undo[undoCount + 1], undo[undoCount + 2], undo[undoCount + 3], undoCount = k, values[k], expiries[k], undoCount + 3
      end
      if changed and kind ~= LOOK then values[k], expiries[k] = value, write end
      if answer and kind < SETTLE then
        replies = replies + 1
        reply[replies] = answer
      end
      if more == 0 then
        for i = 1, holdCount, 3 do
          local lapse = math.floor((now + holds[i + 2]) / 1e3) + 1
          call('ZADD', holds[i], lapse, encode('<d', holds[i + 1]))
          if call('PEXPIREAT', holds[i], lapse, 'GT') == 0 then call('PEXPIREAT', holds[i], lapse, 'NX') end
        end
        start, repliesBefore, admit, undoCount, holdCount = pos, replies, not untimely, 0, 0
      end
    end
  until true end
end

for k = 1, next(expiries) and counters or 0 do
  local expiry = expiries[k]
  if expiry == true then
    call('SETRANGE', keys[k], '0', values[k])
  elseif expiry then
    call('SET', keys[k], values[k], 'EXAT', string.format('%d', expiry))
  end
end
reply = table.concat(reply, '', 1, replies)
if serial > 0 then call('SET', keys[#keys], reply, 'EX', '600') end
return reply
