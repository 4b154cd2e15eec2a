#!lua
-- Decides one batch. This is the twin of Advance, Take, Adjust and Adopt in
-- package meter, and script.go writes its input. Every number is a whole number
-- below 2^53, which a float holds exactly, unless a comment says otherwise.
--
-- The first line makes a server that is full or read-only refuse the call
-- before it starts, so a batch is never half done.

local call, encode, decode, floor, min = redis.call, struct.pack, struct.unpack, math.floor, math.min
local keys, input = KEYS, ARGV[1]

local BUCKET, WINDOW, CONCURRENCY = 1, 2, 3
local TAKE, SHADOW, SETTLE, RENEW = 1, 2, 4, 5 -- 3 only looks
-- taken, units, part, at, level, count, per, and the second in which the key expires
local STATE, STATE_SIZE = '<BI7I7I7HI7I7I6', 44
local MAX_OWED, MAX_EXPIRY = 4e15, 9e12

local time = call('TIME')
local now = time[1] * 1e6 + time[2]
local from, till, lease, ruleCount, pos = decode('<dddH', input)
local untimely = now < from or now > till

local rules = {}
for i = 1, ruleCount do
  local shape, size, count, per, step, top, period, grain, boundaries
  shape, size, count, per, step, top, period, grain, boundaries, pos = decode('<BdddddddH', input, pos)
  local ends = grain > 0 and now - now % grain + period
  for _ = 1, boundaries do
    local boundary
    boundary, pos = decode('<d', input, pos)
    ends = ends or not untimely and boundary > now and boundary
  end
  local levels = step > 0 and math.ceil((top - count) / step) or 0
  rules[i] = { shape = shape, size = size, count = count, per = per, step = step, top = top, levels = levels, ends = ends }
end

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
  if elapsed * count > (units + 2) * per * 2 then return 0, 0 end -- full by a margin that no rounding closes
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

local function grow(rule, units, part, at, level)
  local size, per, levels = rule.size, rule.per, rule.levels
  while at < now do
    if units == 0 and part == 0 then
      return 0, 0, math.max(0, level - (floor(now / 1e6) - floor(at / 1e6)))
    end
    local count, p = min(rule.count + level * rule.step, rule.top), pressure(units, part, size, per)
    -- The time in which no step is possible. It is an estimate that errs short,
    -- which costs one more turn of the loop and changes no result.
    local steady = 0
    if p == 0 or p > 0 and level == levels then
      steady = floor((units - size / (p == 0 and 4 or 2) + part / per) * per / count * (1 - 1e-12)) - 2
    elseif p < 0 and level == 0 then
      steady = now - at
    end
    local tick = floor((at + min(math.max(steady, 1), now - at) + 999999) / 1e6) * 1e6
    units, part = refill(units, part, min(tick, now) - at, count, per)
    if tick <= now then level = min(math.max(level + pressure(units, part, size, per), 0), levels) end
    at = tick
  end
  return units, part, level
end

-- values holds each key as the batch has left it so far: a packed state, or a
-- number of leases. A key is written at the end if it has an entry in expiries:
-- its new expiry, or true to keep the one it has, which costs a third as much.
local values, expiries = call('MGET', unpack(keys)), {}

-- Applies an operation to a bucket or a window. Returns whether it took the
-- amount, the state, and the key's entry in expiries, and whether to keep those two.
local function balance(kind, spend, value, write, rule, amount, window)
  local count, per, bucket = rule.count, rule.per, rule.shape == BUCKET
  local units, part, at, level, expiry, changed = 0, 0, 0, 0, 0, false
  if value and #value == STATE_SIZE then
    local _, oldCount, oldPer
    _, units, part, at, level, oldCount, oldPer, expiry = decode(STATE, value)
    if level > 0 or rule.step > 0 then level, changed = min(level, rule.levels), true end
    if oldCount == count and oldPer == per then -- the usual case: the same numbers
    elseif bucket then
      if now > at then
        units, part = refill(units, part, now - at, oldCount, oldPer)
        at = now
      end
      local q, r = muldiv(part, per, oldPer)
      part, changed = r > 0 and q + 1 or q, true
      if part == per then units, part = units + 1, 0 end
    elseif rule.ends then
      at, changed = min(at, rule.ends), true
    elseif now < at then
      count = oldCount -- an untimely settlement does not know the calendar, and leaves the change to the next call
    end
  end

  if not bucket then
    if now >= at then units, at = 0, 0 end
  elseif now > at then
    if rule.step > 0 then
      units, part, level = grow(rule, units, part, at, level)
    else
      units, part = refill(units, part, now - at, count, per)
    end
    at = now
  end

  local taken = false
  if kind == SETTLE then
    if bucket or now < window and at <= window then
      units, changed = units + amount, true
      if units < 0 then units, part = 0, 0 elseif units >= MAX_OWED then units, part = MAX_OWED, 0 end
      if at == 0 then at = window end
    end
  elseif spend and units + amount + (part > 0 and 1 or 0) <= rule.size then
    units, taken, changed = units + amount, true, true
    if at == 0 then at = rule.ends end
  end

  if changed then
    -- The time to repay is rounded, so a little is added. A grown rate takes a second a level to come down.
    local idle = (bucket and at + (units + part / per) * per / count * (1 + 1e-12) + 2 or at) / 1e6 + rule.levels
    if idle < expiry and now < expiry * 1e6 then
      write = write or true
    else
      -- A caller who is back for more gets some slack, so that its next calls can keep the expiry.
      local left = math.max(idle - now / 1e6, 0)
      expiry = min(floor(now / 1e6 + left + (bucket and expiry > 0 and 1 + left / 8 or 0) + 1.001), MAX_EXPIRY)
      write = expiry
    end
  end
  return taken, encode(STATE, taken and 1 or 0, units, part, at, level, count, per, expiry), write, changed
end

-- Leases are members of a sorted set, scored by the millisecond in which they lapse.
local holds, holdCount = {}, 0

local function slots(kind, spend, k, rule, amount, id)
  local key, held = keys[k], values[k]
  if kind == SETTLE then
    call('ZREM', key, encode('<d', id))
    return false, false
  elseif kind == RENEW then
    return true, false
  elseif not held then
    call('ZREMRANGEBYSCORE', key, '-inf', floor(now / 1e3))
    held = call('ZCARD', key)
  end
  local taken = spend and held + amount <= rule.size
  return taken, taken and held + amount or held
end

local function writeHolds()
  local lapse = floor((now + lease) / 1e3) + 1
  for i = 1, holdCount, 2 do
    call('ZADD', holds[i], lapse, encode('<d', holds[i + 1]))
    if call('PEXPIREAT', holds[i], lapse, 'GT') == 0 then call('PEXPIREAT', holds[i], lapse, 'NX') end
  end
  holdCount = 0
end

-- The operations of one request are applied as if it will be admitted. If one
-- of them blocks, the earlier ones are undone and all are read again, unspent.
local reply, replies, undo, last = { encode('<I7B', now, untimely and 1 or 0) }, 1, {}, #input
while pos <= last do
  local start, repliesBefore, undoCount, admit = pos, replies, 0, true
  repeat
    local kind, more, k, r, amount, mark
    kind, more, k, r, amount, mark, pos = decode('<BBHHdd', input, pos)
    if untimely and kind ~= SETTLE then break end
    local rule, spend, taken, value, write, changed, answer = rules[r], admit and kind <= SHADOW
    if rule.shape == CONCURRENCY then
      taken, value = slots(kind, spend, k, rule, amount, mark)
      changed, answer = true, value and encode(STATE, taken and 1 or 0, value, 0, 0, 0, 0, 0, 0)
      if taken and mark > 0 then
        holds[holdCount + 1], holds[holdCount + 2], holdCount = keys[k], mark, holdCount + 2
      end
    else
      taken, value, write, changed = balance(kind, spend, values[k], expiries[k], rule, amount, mark)
      answer = value
    end

    if spend and not taken and kind == TAKE and (more == 1 or undoCount > 0) then
      for i = 1, undoCount, 3 do
        values[undo[i]], expiries[undo[i]] = undo[i + 1], undo[i + 2]
      end
      pos, replies, holdCount, admit, more = start, repliesBefore, 0, false, 1
    else
      if more == 1 then
        undo[undoCount + 1], undo[undoCount + 2], undo[undoCount + 3], undoCount = k, values[k], expiries[k], undoCount + 3
      end
      if changed then values[k], expiries[k] = value, write end
      if kind < SETTLE then
        replies = replies + 1
        reply[replies] = answer
      end
    end
  until more == 0
  if holdCount > 0 then writeHolds() end
end

for k = 1, #keys do
  local expiry = expiries[k]
  if expiry == true then
    call('SETRANGE', keys[k], '0', values[k])
  elseif expiry then
    call('SET', keys[k], values[k], 'EXAT', string.format('%d', expiry))
  end
end
return table.concat(reply, '', 1, replies)
